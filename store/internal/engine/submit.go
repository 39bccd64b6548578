package engine

import (
	"context"
	"slices"

	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// maxSubmissions bounds how often a command's rights are checked, if its rows keep changing.
const maxSubmissions = 16

// A Log is how the leader of a cluster replicates one request's command.
type Log struct {
	// Request is the ID that Commit gives the entry, if any. See [Engine.EncodeEntry].
	Request string
	// FirstAttempt means that the request has not been sent before.
	FirstAttempt bool
	// ServerWithout names a server that may not know a tag, or returns "" if all do.
	ServerWithout func(tag string) string
	// Commit returns the command's result. Given a precondition, it waits until every earlier entry
	// has been applied, calls it, and unless it fails appends the command before any other.
	Commit func(ctx context.Context, m Message, precondition func() error) (any, error)
	// Verify confirms that no other server has become the leader.
	Verify func(ctx context.Context) error
}

// knows reports whether every server can apply commands with this tag.
func (l *Log) knows(tag string) bool { return l.ServerWithout(tag) == "" }

// Submit applies c on behalf of a caller: through the log, or directly if that is nil. Unlike
// [Engine.Admit] followed by [Engine.Apply], it holds p to the rows as they are when c takes effect.
// The result is the R of the [CommandOf].
func (e *Engine) Submit(ctx context.Context, p model.Permit, c Command, log *Log) (any, error) {
	if err := Validate(c); err != nil {
		return nil, err
	}
	for range maxSubmissions {
		result, err := e.submitOnce(ctx, p, c, log)
		if outdated(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if p == model.Unrestricted {
			return result, nil
		}
		return typeOf(c).redact(result, p), nil
	}
	return nil, model.Errorf(model.Overloaded, "Other requests changed the same services or checks %d times while this one was checked", maxSubmissions)
}

func (e *Engine) submitOnce(ctx context.Context, p model.Permit, c Command, log *Log) (any, error) {
	check, err := e.checkRights(ctx, p, c)
	if err != nil {
		return nil, err
	}
	if !check.mayWrite {
		return e.answerUnchanged(ctx, c, check.assumed, log)
	}
	if err := typeOf(c).admit(c, Admission{ctx, e}); err != nil {
		return nil, err
	}
	if log == nil {
		return e.applyAssuming(ctx, p, c, check.assumed)
	}
	if log.FirstAttempt && typeOf(c).subject(c) != "" {
		return e.commitUnlessLost(ctx, p, c, check.assumed, log)
	}
	return e.commit(ctx, p, c, check.assumed, log)
}

// An Admission is how one command reads the catalog before the log: see [CommandDefinition.AdmittedBy].
type Admission struct {
	ctx    context.Context
	engine *Engine
}

// View runs read in one snapshot, within a budget. read may run twice.
func (a Admission) View(read func(*Reader) error) error {
	return a.engine.viewWithinBudget(a.ctx, model.Unrestricted, func(tx *ReadTx) error { return read(tx.Reader) })
}

// Ask returns a shared answer, which spares a frequent command the read. The caller must not modify it.
func Ask[R any](a Admission, q QueryOf[R]) (R, error) {
	return Get(a.ctx, a.engine, model.Unrestricted, q)
}

func (e *Engine) checkRights(ctx context.Context, p model.Permit, c Command) (*Rights, error) {
	if p == model.Unrestricted {
		return &Rights{mayWrite: true}, nil
	}
	check := &Rights{permit: p, CheckRules: e.opts.CheckRules}
	check.find = func(l Lookup) (found *string, err error) {
		err = e.db.Read(ctx, func(c *sqlite.Conn) error {
			found, err = l.find(c)
			return err
		})
		return found, err
	}
	return check, c.Authorize(check)
}

// commit sends a command through the log together with its assumptions.
func (e *Engine) commit(ctx context.Context, p model.Permit, c Command, assumed []assumption, log *Log) (any, error) {
	m, err := EncodeCommand(c)
	if err != nil {
		return nil, err
	}
	features := knownFeatures(typeOf(c).features, log)
	if f := typeOf(c).needs(c); f != "" && !slices.Contains(features, f) {
		return nil, model.Errorf(model.Rejected, "Server %q does not know %q, which this request needs: upgrade or remove it first",
			log.ServerWithout(string(f)), f)
	}
	by := e.attribute(ctx, p)
	if len(assumed) == 0 && len(features) == 0 {
		return log.Commit(ctx, m.attributedTo(by, log), nil)
	}
	if !log.knows(m.Tag) || !log.knows(assumingTag) {
		// Some replica cannot test the assumptions, so the leader does, with the log held still.
		return log.Commit(ctx, m, func() error {
			return e.db.Read(ctx, func(c *sqlite.Conn) error { return confirmAssumptions(c, assumed) })
		})
	}
	m, err = encodeMessage(assumingTag, assuming{Command: m, Assumed: assumed, Features: features})
	if err != nil {
		return nil, err
	}
	return log.Commit(ctx, m.attributedTo(by, log), nil)
}

// answerUnchanged answers a command that was neither refused nor allowed any change, such as the
// removal of something that is not there. It is a read, and reaches neither the log nor the writer.
func (e *Engine) answerUnchanged(ctx context.Context, c Command, assumed []assumption, log *Log) (any, error) {
	var outcome Outcome
	err := e.viewWithinBudget(ctx, model.Unrestricted, func(tx *ReadTx) (err error) {
		// An earlier attempt at this request may be the reason why there is nothing left to do.
		if log != nil && log.Request != "" {
			earlier, err := rememberedOutcome(tx.Conn, log.Request, c)
			if err != nil {
				return err
			}
			if earlier != nil {
				outcome = *earlier
				return nil
			}
		}
		if err := confirmAssumptions(tx.Conn, assumed); err != nil {
			return err
		}
		outcome.Result, err = typeOf(c).unchanged(c, tx.Reader)
		return err
	})
	if err != nil {
		return nil, err
	}
	// The answer stands for a write, so it must rest on rows that are durable and the latest.
	if err := e.awaitSync(ctx); err != nil {
		return nil, err
	}
	if log != nil {
		if err := log.Verify(ctx); err != nil {
			return nil, err
		}
	}
	if outcome.Err != nil {
		return nil, outcome.Err
	}
	return outcome.Result, nil
}

// Admit returns a domain error unless c is well-formed and p may apply it to the catalog as it is
// now. That may have changed by the time of a later [Engine.Apply]: see [Engine.Submit].
func (e *Engine) Admit(ctx context.Context, p model.Permit, c Command) error {
	if err := Validate(c); err != nil {
		return err
	}
	_, err := e.checkRights(ctx, p, c)
	return err
}

// Apply applies c without a log or a check, as a standalone agent does on its own authority.
// The result is the R of the [CommandOf].
func (e *Engine) Apply(ctx context.Context, c Command) (any, error) {
	return e.applyAssuming(ctx, model.Unrestricted, c, nil)
}

func (e *Engine) applyAssuming(ctx context.Context, p model.Permit, c Command, assumed []assumption) (result any, err error) {
	t := typeOf(c)
	err = e.writeAs(ctx, p, t.cause, func(tx *LocalTx) (err error) {
		if err := confirmAssumptions(tx.Conn, assumed); err != nil {
			return err
		}
		tx.declared, tx.supported = t.features, t.features
		result, err = t.apply(c, tx.Tx)
		return err
	})
	return result, err
}
