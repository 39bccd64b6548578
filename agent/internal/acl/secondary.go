package acl

import (
	"context"
	"sync"
	"time"

	"github.com/muster/muster/agent/config"
	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/store"
)

const (
	// primaryTimeout bounds how long a request in a secondary waits for what the primary says of a token.
	primaryTimeout = 2 * time.Second
	// listTimeout is what a list of all tokens may take besides.
	listTimeout = time.Minute
)

// ErrNoLocalTokens refuses local tokens and logins in a secondary that has no copy of the global tokens.
var ErrNoLocalTokens = store.Errorf(store.Rejected, "Local tokens are disabled: a secondary datacenter needs acl.enable_token_replication for them")

// errPrimaryAway is not [store.Unavailable], which a client would take for an election and wait out.
var errPrimaryAway = store.Errorf(store.Rejected, "The primary datacenter, which has the ACL tokens, cannot be reached")

// AdmitMethodInSecondary refuses an auth method that cannot work there.
func AdmitMethodInSecondary(c config.ACL, m *store.AuthMethod) error {
	switch {
	case !c.Enabled || !c.EnableTokenReplication:
		return ErrNoLocalTokens
	case m.TokenLocality == "global":
		return store.Errorf(store.Rejected, "Invalid Auth Method: TokenLocality 'global' can only be used in the primary datacenter")
	}
	return nil
}

// A Secondary is how a server of a secondary datacenter finds tokens. Its own rows decide once the
// global tokens have been copied whole. Until then, or without token replication, it asks the primary.
type Secondary struct {
	ACL config.ACL
	Own *store.Store
	// PrimaryName is that datacenter's, and Primary the way to it.
	PrimaryName string
	Primary     catalog.Catalog
	// Reachable tells without waiting whether the primary can be asked.
	Reachable func() bool
	// CaughtUp has the leader wait, briefly, until its rows have what the primary has now.
	CaughtUp func(context.Context) bool

	// lookups has the *primaryLookup that is under way for a secret.
	lookups sync.Map
}

// hasCopy reports whether the rows have all global tokens.
func (s *Secondary) hasCopy(ctx context.Context) (bool, error) {
	if !s.ACL.EnableTokenReplication {
		return false, nil
	}
	sources, err := store.Get(ctx, s.Own, store.Unrestricted, store.ReplicationSources{})
	_, copied := sources[store.ReplicatedTokens]
	return copied, err
}

// ownToken returns the row for a secret, or nil if there is none that could count. That of the anonymous
// token is there from the start, and says nothing before it has been copied.
func (s *Secondary) ownToken(ctx context.Context, secret string, copied bool) (*store.ExpandedToken, error) {
	if !s.ACL.EnableTokenReplication || !copied && secret == store.AnonymousSecret {
		return nil, nil
	}
	return store.Get(ctx, s.Own, store.Unrestricted, store.ExpandToken{SecretID: secret})
}

// Lookup returns the server's [Lookup]. own is the catalog of its datacenter.
func (s *Secondary) Lookup(own catalog.Catalog) Lookup {
	return func(ctx context.Context, secret string) (Found, error) {
		return s.find(ctx, secret, func() (*store.ExpandedToken, error) { return findToken.Call(ctx, own, "", secret) })
	}
}

// find leaves to ifMissing a token that a whole copy lacks.
func (s *Secondary) find(ctx context.Context, secret string, ifMissing func() (*store.ExpandedToken, error)) (Found, error) {
	if !maybeSecret(secret) {
		return Found{}, errNotFound
	}
	copied, err := s.hasCopy(ctx)
	if err != nil {
		return Found{}, err
	}
	row, err := s.ownToken(ctx, secret, copied)
	switch {
	case err != nil:
		return Found{}, err
	case row != nil && (copied || row.Token.Local):
		return Found{Token: row}, nil
	case copied && secret == store.AnonymousSecret:
		return Found{}, errNotFound // the leader would have to resolve it in order to answer
	case copied:
		token, err := ifMissing()
		return Found{Token: token, Borrowed: true}, err
	}
	token, err := s.borrow(ctx, secret)
	if err != nil && row != nil {
		// The datacenter had this token before it became a secondary, and will withhold its deletion.
		token, err = row, nil
	}
	return Found{Token: token, Borrowed: true}, err
}

// findOnLeader is the last word on a token, which may be only a moment old.
func (s *Secondary) findOnLeader(ctx context.Context, secret string) (*store.ExpandedToken, error) {
	found, err := s.find(ctx, secret, func() (*store.ExpandedToken, error) {
		caughtUp := s.CaughtUp(ctx)
		row, err := s.ownToken(ctx, secret, true)
		if err != nil || row != nil {
			return row, err
		}
		if !caughtUp {
			// Replication may be failing, and this may be the token with which an operator mends it.
			if token, err := s.borrow(ctx, secret); err == nil {
				return token, nil
			}
		}
		return nil, errNotFound
	})
	return found.Token, err
}

// A primaryLookup is a request to the primary for a token. The rest is set before done is closed.
type primaryLookup struct {
	done  chan struct{}
	token *store.ExpandedToken
	err   error
	// dropped means that the one who asked has gone.
	dropped bool
}

// borrow asks the primary for a token, or waits for whoever is doing so. That also ends the circle
// between two datacenters that each take the other for the primary.
func (s *Secondary) borrow(ctx context.Context, secret string) (*store.ExpandedToken, error) {
	for {
		own := &primaryLookup{done: make(chan struct{})}
		first, shared := s.lookups.LoadOrStore(secret, own)
		if !shared {
			own.token, own.err = s.askPrimary(ctx, secret)
			own.dropped = ctx.Err() != nil
			s.lookups.Delete(secret)
			close(own.done)
			return own.token, own.err
		}
		other := first.(*primaryLookup)
		select {
		case <-other.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if !other.dropped {
			return other.token, other.err
		}
	}
}

func (s *Secondary) askPrimary(ctx context.Context, secret string) (*store.ExpandedToken, error) {
	if !s.Reachable() {
		return nil, errPrimaryAway
	}
	bounded, cancel := context.WithTimeout(ctx, primaryTimeout)
	defer cancel()
	token, err := findToken.Call(bounded, s.Primary, "", secret)
	switch code := store.CodeOf(err); {
	case code == store.Denied || code == store.Disabled || err != nil && ctx.Err() != nil:
		return nil, err
	case err != nil:
		return nil, errPrimaryAway
	case token == nil || token.Token.Local:
		return nil, errNotFound
	}
	return token, nil
}

// relay is the replica's [catalog.Relay]. Without token replication the primary answers every query for
// tokens. With it, only that by which a client resolves a token, and only until there is a copy.
func (s *Secondary) relay(ctx context.Context, q store.Query) (catalog.Reader, error) {
	switch q := q.(type) {
	case store.Tokens:
		if s.ACL.EnableTokenReplication {
			return nil, nil
		}
	case store.ExpandToken:
		if !s.ACL.EnableTokenReplication {
			break
		}
		if copied, err := s.hasCopy(ctx); err != nil || copied || q.AccessorID != "" {
			return nil, err
		}
		if row, err := s.ownToken(ctx, q.SecretID, false); err != nil || row != nil {
			return nil, err
		}
	default:
		return nil, nil
	}
	return globalTokens{s}, nil
}

// globalTokens reads tokens in the primary, but for those that are local to it.
type globalTokens struct{ *Secondary }

func (g globalTokens) Read(ctx context.Context, token string, q store.Query, opts catalog.ReadOptions) (catalog.Reply, error) {
	if !g.Reachable() {
		return catalog.Reply{}, errPrimaryAway
	}
	limit := opts.Wait + primaryTimeout
	switch of := q.(type) {
	case store.Tokens:
		q, limit = store.GlobalTokens{Of: of}, limit+listTimeout
	case store.ExpandToken:
		q = store.ExpandGlobalToken{Of: of}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errPrimaryAway)
	defer cancel()
	reply, err := g.Primary.Read(ctx, token, q, opts)
	if store.CodeOf(err) == store.Unavailable {
		return reply, errPrimaryAway
	}
	return reply, err
}
