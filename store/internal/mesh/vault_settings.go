package mesh

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/muster/muster/store/internal/model"
)

// maxVaultSettings bounds the JSON of the settings, of which a JWT may be most.
const maxVaultSettings = 32 << 10

// VaultSettings say how to reach Vault, and where in it the mesh's keys are. Their JSON is Consul's.
type VaultSettings struct {
	Address string `json:",omitzero"`
	// Token and AuthMethod exclude each other.
	Token      string          `json:",omitzero"`
	AuthMethod VaultAuthMethod `json:",omitzero"`

	RootPKIPath         string `json:",omitzero"`
	IntermediatePKIPath string `json:",omitzero"`
	// Namespace is that of the login, and of a path that has none of its own.
	Namespace                string `json:",omitzero"`
	RootPKINamespace         string `json:",omitzero"`
	IntermediatePKINamespace string `json:",omitzero"`

	CAFile        string `json:",omitzero"`
	CAPath        string `json:",omitzero"`
	CertFile      string `json:",omitzero"`
	KeyFile       string `json:",omitzero"`
	TLSServerName string `json:",omitzero"`
	TLSSkipVerify bool   `json:",omitzero"`
}

// A VaultAuthMethod is how a leader logs in to Vault.
type VaultAuthMethod struct {
	// Type is "approle", "jwt" or "kubernetes".
	Type string `json:",omitzero"`
	// MountPath is the same as Type if it is empty.
	MountPath string          `json:",omitzero"`
	Params    VaultAuthParams `json:",omitzero"`
}

// VaultAuthParams are the credentials of a login, or the files on each server that hold them.
type VaultAuthParams struct {
	RoleID           string `json:"role_id,omitzero"`
	RoleIDFilePath   string `json:"role_id_file_path,omitzero"`
	SecretID         string `json:"secret_id,omitzero"`
	SecretIDFilePath string `json:"secret_id_file_path,omitzero"`

	Role string `json:"role,omitzero"`
	JWT  string `json:"jwt,omitzero"`
	// Path is the file with the JWT for the type "jwt", and TokenPath for "kubernetes".
	Path      string `json:"path,omitzero"`
	TokenPath string `json:"token_path,omitzero"`
}

// Validate names the first setting that is missing or malformed. It quotes no secret.
func (s VaultSettings) Validate() error {
	if text, err := model.ToJSON(s); err != nil || len(text) > maxVaultSettings {
		return fmt.Errorf("the settings for Vault must be UTF-8, and at most %d KiB in all", maxVaultSettings>>10)
	}
	address, err := url.Parse(s.Address)
	switch {
	case err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Hostname() == "":
		return errors.New("the Address of Vault must be a URL such as https://vault.example:8200")
	case address.User != nil || strings.ContainsAny(s.Address, "?#"):
		return errors.New("the Address of Vault cannot have a user, a query or a fragment")
	case strings.Trim(s.RootPKIPath, "/") == "":
		return errors.New("RootPKIPath is required")
	case strings.Trim(s.IntermediatePKIPath, "/") == "":
		return errors.New("IntermediatePKIPath is required")
	case s.fullPath(s.RootPKINamespace, s.RootPKIPath) == s.fullPath(s.IntermediatePKINamespace, s.IntermediatePKIPath):
		return errors.New("RootPKIPath and IntermediatePKIPath must differ")
	case (s.CertFile == "") != (s.KeyFile == ""):
		return errors.New("CertFile and KeyFile need each other")
	case (s.Token == "") == (s.AuthMethod == VaultAuthMethod{}):
		return errors.New("give either a Token or an AuthMethod for Vault, and not both")
	case strings.ContainsFunc(strings.TrimSpace(s.Token), unicode.IsControl):
		return errors.New("the Token has a control character")
	}
	return cmp.Or(
		checkVaultPath("RootPKIPath", s.RootPKIPath),
		checkVaultPath("IntermediatePKIPath", s.IntermediatePKIPath),
		checkVaultPath("Namespace", s.Namespace),
		checkVaultPath("RootPKINamespace", s.RootPKINamespace),
		checkVaultPath("IntermediatePKINamespace", s.IntermediatePKINamespace),
		checkVaultPath("AuthMethod.MountPath", s.AuthMethod.MountPath),
		s.AuthMethod.validate())
}

func (s *VaultSettings) fullPath(namespace, path string) string {
	return strings.Trim(cmp.Or(namespace, s.Namespace), "/") + "/" + strings.Trim(path, "/")
}

// checkVaultPath refuses what would lead a request to another path than the one named.
func checkVaultPath(field, path string) error {
	if path = strings.Trim(path, "/"); path == "" {
		return nil
	}
	leadsElsewhere := func(part string) bool { return part == "" || part == "." || part == ".." }
	if strings.ContainsFunc(path, unicode.IsControl) || slices.ContainsFunc(strings.Split(path, "/"), leadsElsewhere) {
		return fmt.Errorf("%s must be names between single slashes, not %.60q", field, path)
	}
	return nil
}

func (m VaultAuthMethod) validate() error {
	p := m.Params
	switch {
	case m == VaultAuthMethod{}:
		return nil
	case m.Type != "approle" && m.Type != "jwt" && m.Type != "kubernetes":
		return fmt.Errorf(`AuthMethod.Type must be "approle", "jwt" or "kubernetes", not %.40q`, m.Type)
	case m.Type == "approle" && p.RoleID == "" && p.RoleIDFilePath == "":
		return errors.New("AuthMethod.Params needs role_id or role_id_file_path")
	case m.Type == "jwt" && p.JWT == "" && p.Path == "":
		return errors.New("AuthMethod.Params needs jwt or path")
	case m.Type == "kubernetes" && p.Role == "":
		return errors.New("AuthMethod.Params needs role")
	}
	return nil
}
