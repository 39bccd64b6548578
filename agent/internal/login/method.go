package login

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-viper/mapstructure/v2"

	"github.com/muster/muster/store"
)

// A verifier is an auth method at work. Its methods may be called concurrently.
type verifier interface {
	// verify returns an [issuerError] if it could not decide.
	verify(ctx context.Context, bearer string) (identity, error)
	// probe tries what can be tried of the issuer without a bearer token.
	probe(ctx context.Context) error
	// example is an identity with the shape of the method's, on which to try a binding rule.
	example() identity
}

// newVerifier reads an auth method's Config. It calls nobody.
func newVerifier(m *store.AuthMethod) (verifier, error) {
	switch m.Type {
	case "jwt":
		return newJWTVerifier(m)
	case "kubernetes":
		return newKubernetesVerifier(m)
	}
	return nil, fmt.Errorf(`Type %q is not "jwt" or "kubernetes"`, m.Type) //nolint:staticcheck // the field's name
}

// decodeConfig is as lenient as clients expect: keys match in any case, and one text stands for a list of one.
// It refuses an unknown key, since a misspelt BoundIssuer would admit every issuer.
func decodeConfig(m *store.AuthMethod, config any) error {
	text, err := json.Marshal(m.Config)
	if err != nil {
		return fmt.Errorf("Config: %w", err) //nolint:staticcheck // the field's name
	}
	var values map[string]any
	if err := json.Unmarshal(text, &values); err != nil {
		return fmt.Errorf("Config: %w", err) //nolint:staticcheck // the field's name
	}
	// Clients send the keys for OIDC with every JWT method, empty.
	maps.DeleteFunc(values, func(_ string, value any) bool {
		list, isList := value.([]any)
		return value == nil || value == "" || value == false || isList && len(list) == 0
	})
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{
		Result: config, RootName: "Config", WeaklyTypedInput: true, ErrorUnused: true, DecodeHook: mapstructure.StringToTimeDurationHookFunc(),
	})
	if err != nil {
		return err
	}
	if err := decoder.Decode(values); err != nil {
		return errors.New(strings.Join(strings.Fields(err.Error()), " "))
	}
	return nil
}

// tokenName fills in the method's TokenNameFormat.
func tokenName(m *store.AuthMethod, id identity) (string, error) {
	variables := id.variables()
	variables["auth_method_type"], variables["auth_method_name"] = m.Type, m.Name
	name, err := interpolate(m.TokenNameFormat, variables)
	if err != nil {
		return "", store.Errorf(store.Rejected, "Invalid Auth Method: TokenNameFormat: %v", err)
	}
	return name, nil
}
