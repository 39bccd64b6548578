// Package acl holds tokens, policies, roles, auth methods and binding rules. What a policy's rules
// allow is decided above the store.
package acl
