package consulstate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/muster/muster/store/internal/bridge"
	"github.com/muster/muster/store/internal/catalog"
	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
)

// Records are applied in batches of this many, or of this many bytes.
const (
	batchRecords = 1024
	batchBytes   = 4 << 20
)

// Convert makes a snapshot in dir from Consul's state. The caller removes the file. It calls progress
// now and then with the number of bytes that it has read.
func Convert(ctx context.Context, state *io.SectionReader, dir string, takeover Takeover, progress func(done int64)) (path string, report Report, err error) {
	if err := engine.RequireRoom(ctx, dir, state.Size(), 2, 0); err != nil { // for the database, and the snapshot of it
		return "", report, err
	}
	err = withScratch(ctx, dir, func(e *engine.Engine) error {
		c := &converter{engine: e, takeover: takeover, progress: progress}
		if err := c.run(ctx, state); err != nil {
			return err
		}
		report = c.report
		path, err = e.SnapshotInto(ctx, dir)
		return err
	})
	return path, report, err
}

// Survey returns the report that [Convert] would. It needs room in dir for all but the values of keys.
func Survey(ctx context.Context, state *io.SectionReader, dir string) (report Report, err error) {
	err = withScratch(ctx, dir, func(e *engine.Engine) error {
		c := &converter{engine: e, progress: func(int64) {}, withoutValues: true}
		err := c.run(ctx, state)
		report = c.report
		return err
	})
	return report, err
}

// A converter is one conversion.
type converter struct {
	engine        *engine.Engine
	takeover      Takeover
	progress      func(done int64)
	withoutValues bool

	// kept has the lower-case names of the takeover's nodes.
	kept   map[string]bool
	reader *recordReader
	report Report
	// index is the snapshot's.
	index uint64
	batch []step
	// batchFrom is the offset at which the batch's records start.
	batchFrom int64
	ca        authority
	// bootstrapped is the index at which ACLs were, or 0.
	bootstrapped uint64
}

// A step stores one object. If that is refused, the object is skipped.
type step struct {
	object
	store func(*engine.LocalTx) error
}

// An essentialError ends the conversion, as to skip its object could allow what Consul denied.
type essentialError struct{ error }

func (e essentialError) Unwrap() error { return e.error }

func errEssential(kind, name string, cause error) error {
	if model.CodeOf(cause) == "" {
		return cause
	}
	return essentialError{model.Errorf(model.Invalid, "Cannot use Consul's snapshot without the %s %.256q, which may deny something: %v", kind, name, cause)}
}

func (c *converter) add(o object, store func(*engine.LocalTx) error) {
	c.batch = append(c.batch, step{o, store})
}

// addCommand does not hold the command to the limits on requests, since Consul has accepted it.
func (c *converter) addCommand(o object, command engine.Command) {
	c.add(o, func(tx *engine.LocalTx) error { return tx.Load(command) })
}

// store gives an object the indexes that it had, as a bridge does.
func (c *converter) store(tx *engine.LocalTx, follow bridge.Follow, created, modified uint64) error {
	follow.CreateIndex, follow.ModifyIndex = min(created, c.index), min(modified, c.index)
	return tx.LoadAs(follow, follow.Store)
}

// A reading reads one record, and adds the steps for it.
type reading func(*converter) error

// as makes a reading of a function that takes the decoded record.
func as[T any](limit int64, use func(*converter, *T) error) reading {
	return func(c *converter) error {
		record := new(T)
		if err := c.reader.decode(record, limit); err != nil {
			return err
		}
		return use(c, record)
	}
}

// Tokens and binding rules come before what they refer to, so they are read in a second pass.
func passes() (first, second map[recordType]reading) {
	first = map[recordType]reading{
		nodeRecord:       as(maxNestedRecord, (*converter).registration),
		keyRecord:        as(maxFlatRecord, (*converter).key),
		sessionRecord:    as(maxNestedRecord, (*converter).session),
		queryRecord:      as(maxNestedRecord, (*converter).query),
		autopilotRecord:  as(maxNestedRecord, (*converter).autopilot),
		policyRecord:     as(maxNestedRecord, (*converter).policy),
		roleRecord:       as(maxNestedRecord, (*converter).role),
		authMethodRecord: as(maxNestedRecord, (*converter).authMethod),
		indexRecord:      as(maxNestedRecord, (*converter).tableIndex),
		entryRecord:      as(maxNestedRecord, (*converter).entry),
		intentionRecord:  as(maxNestedRecord, (*converter).intention),
		virtualIPRecord:  as(maxNestedRecord, (*converter).virtualIP),
		caRootRecord:     as(maxNestedRecord, (*converter).caRoot),
		caKeyRecord:      as(maxNestedRecord, (*converter).caKey),
		caConfigRecord:   as(maxNestedRecord, (*converter).caConfig),
	}
	second = map[recordType]reading{
		tokenRecord:       as(maxNestedRecord, (*converter).token),
		bindingRuleRecord: as(maxNestedRecord, (*converter).bindingRule),
	}
	return first, second
}

func (c *converter) run(ctx context.Context, state *io.SectionReader) error {
	c.reader = newRecordReader(state, 0, state.Size())
	var start struct{ LastIndex uint64 }
	if err := c.reader.decode(&start, maxNestedRecord); err != nil {
		return damaged("its header", err)
	}
	c.index = start.LastIndex
	if err := c.engine.RaiseIndex(ctx, c.index); err != nil {
		return err
	}
	c.keepNodes()
	first, second := passes()
	var laterFrom, laterTo int64
	err := c.pass(ctx, first, func(t recordType, from int64) {
		switch {
		case second[t] != nil && laterTo == 0:
			laterFrom, laterTo = from, c.reader.offset
		case second[t] != nil:
			laterTo = c.reader.offset
		case lacking[t] != "":
			c.report.skip(object{kind: lacking[t]}, "Muster has none")
		case !slices.Contains(bookkeeping, t):
			c.report.skip(object{kind: fmt.Sprint("records of type ", t)}, "Muster does not know the type")
		}
	})
	if err != nil {
		return err
	}
	c.reader, c.progress = newRecordReader(state, laterFrom, laterTo), func(int64) {}
	if err := c.pass(ctx, second, func(recordType, int64) {}); err != nil {
		return err
	}
	c.addAuthority()
	if err := c.flush(ctx); err != nil {
		return err
	}
	return c.engine.Write(ctx, "restore", func(tx *engine.LocalTx) error {
		return errors.Join(c.markBootstrapped(tx), c.failSerfHealth(tx), c.keepBridge(tx), tx.Load(catalog.IndexMesh{}))
	})
}

// pass reads to the end. It tells skipped of each record that it has no reading for, and where that began.
func (c *converter) pass(ctx context.Context, readings map[recordType]reading, skipped func(t recordType, from int64)) error {
	c.batchFrom = c.reader.offset
	for {
		from := c.reader.offset
		t, err := c.reader.nextType()
		if errors.Is(err, io.EOF) {
			return c.flush(ctx)
		}
		if err != nil {
			return err
		}
		if read := readings[t]; read != nil {
			err = read(c)
		} else if err = c.reader.skip(); err == nil {
			skipped(t, from)
		}
		if err != nil {
			return damaged(fmt.Sprintf("the record of type %d at byte %d", t, from), err)
		}
		if len(c.batch) < batchRecords && c.reader.offset-c.batchFrom < batchBytes {
			continue
		}
		if err := c.flush(ctx); err != nil {
			return err
		}
	}
}

func damaged(where string, cause error) error {
	return model.Errorf(model.Invalid, "Cannot read Consul's snapshot: %s: %v", where, cause)
}

func (c *converter) flush(ctx context.Context) error {
	if err := c.apply(ctx, c.batch); err != nil {
		return err
	}
	c.batch, c.batchFrom = nil, c.reader.offset
	c.progress(c.reader.offset)
	return nil
}

// apply stores the steps in one transaction. If one is refused, it goes on with those before it and those after.
func (c *converter) apply(ctx context.Context, steps []step) error {
	for len(steps) > 0 {
		var done int
		err := c.engine.Write(ctx, "restore", func(tx *engine.LocalTx) error {
			for done = 0; done < len(steps); done++ {
				if err := steps[done].store(tx); err != nil {
					return err
				}
			}
			return nil
		})
		if err == nil {
			for _, s := range steps {
				c.report.carry(s.object)
			}
			return nil
		}
		if _, essential := errors.AsType[essentialError](err); essential || model.CodeOf(err) == "" || done == len(steps) {
			return err
		}
		if err := c.apply(ctx, steps[:done]); err != nil {
			return err
		}
		c.report.skip(steps[done].object, err.Error())
		steps = steps[done+1:]
	}
	return ctx.Err()
}
