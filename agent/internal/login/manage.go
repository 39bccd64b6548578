package login

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/store"
)

// CheckMethod has the leader read an auth method's Config and fetch its keys, as the leader is who will need them.
func CheckMethod(ctx context.Context, c catalog.Catalog, token string, put store.PutAuthMethod) error {
	if err := store.Validate(put); err != nil {
		return err
	}
	_, err := checkMethod.Call(ctx, c, token, put.Method)
	return err
}

func (a *authority) checkMethod(ctx context.Context, in catalog.Invocation, m store.AuthMethod) (store.Done, error) {
	if err := in.Permit.Require(store.ACLResource.Write("")); err != nil {
		return store.Done{}, err
	}
	if err := a.admit(&m); err != nil {
		return store.Done{}, err
	}
	v, err := newVerifier(&m)
	if err != nil {
		return store.Done{}, errMethod(err)
	}
	if _, err := tokenName(&m, v.example()); err != nil {
		return store.Done{}, err
	}
	if err := v.probe(ctx); err != nil {
		return store.Done{}, errMethod(err)
	}
	return store.Done{}, nil
}

func errMethod(cause error) error {
	return store.Errorf(store.Rejected, "Invalid Auth Method: %v", cause)
}

// CheckRule refuses a binding rule that does not fit its auth method.
func CheckRule(ctx context.Context, c catalog.Catalog, token string, put store.PutBindingRule) error {
	if err := store.Validate(put); err != nil {
		return err
	}
	methods, err := catalog.Get(ctx, c, token, store.AuthMethods{Name: put.Rule.AuthMethod}, catalog.ReadOptions{})
	if err != nil {
		return err
	}
	if len(methods) == 0 {
		return store.Errorf(store.Rejected, "Invalid Binding Rule: cannot find auth method with name %q", put.Rule.AuthMethod)
	}
	v, err := newVerifier(&methods[0])
	if err != nil {
		return errMethod(err)
	}
	if err := checkRule(&put.Rule, v.example()); err != nil {
		return store.Errorf(store.Rejected, "Invalid Binding Rule: %v", err)
	}
	return nil
}

// CheckStored says why logins would fail with a method that was stored unchecked, as a restore does. It calls nobody.
func CheckStored(m store.AuthMethod, rules []store.BindingRule) error {
	v, err := newVerifier(&m)
	if err != nil {
		return err
	}
	_, err = tokenName(&m, v.example())
	for _, rule := range rules {
		if cause := checkRule(&rule, v.example()); cause != nil {
			err = errors.Join(err, fmt.Errorf("binding rule %s: %w", rule.ID, cause))
		}
	}
	return err
}
