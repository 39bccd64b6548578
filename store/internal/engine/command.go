package engine

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/muster/muster/store/internal/cost"
	"github.com/muster/muster/store/internal/model"
)

// A Command is a change to the catalog. Its JSON is a stored format, and its effect must be the
// same in every version: a new field or a new effect needs a new tag.
type Command interface {
	// Authorize checks the caller's rights. It runs before the command enters the log.
	Authorize(*Rights) error
}

// A CommandOf is a [Command] whose result is an R.
type CommandOf[R any] interface {
	Command
	// Apply must do the same on every replica. Only a domain error may depend on the command.
	Apply(tx *Tx) (R, error)
}

// Done is the result of a command that has nothing to report.
type Done struct{}

// A commandType is what the engine knows about one type of command, without its type parameters.
type commandType struct {
	tag          string
	revisedTag   string
	cause        string
	features     []Feature
	apply        func(Command, *Tx) (any, error)
	decode       func([]byte) (Command, error)
	decodeResult func([]byte) (any, error)
	zeroResult   any

	needs     func(Command) Feature
	validate  func(Command) error
	admit     func(Command, Admission) error
	unchanged func(Command, *Reader) (any, error)
	redact    func(any, model.Permit) any
	subject   func(Command) string
	lost      func(Command, Admission) (bool, error)
}

var (
	commandTypes = map[reflect.Type]*commandType{}
	commandTags  = map[string]*commandType{}
)

// A CommandDefinition adds the optional steps to a type of command, while its package is initialised.
type CommandDefinition[C CommandOf[R], R any] struct{ t *commandType }

// DefineCommand makes C known under a tag, which is a name and a version such as "kv/1". The cause
// is what the history says of the changes that such a command makes.
func DefineCommand[C CommandOf[R], R any](tag, cause string) CommandDefinition[C, R] {
	if commandTags[tag] != nil {
		panic("two commands have the tag " + tag)
	}
	t := &commandType{
		tag:          tag,
		cause:        cause,
		apply:        func(c Command, tx *Tx) (any, error) { return c.(C).Apply(tx) },
		decode:       func(data []byte) (Command, error) { return decodeStrictly[C](data) },
		decodeResult: func(data []byte) (any, error) { return decode[R](data) },
		zeroResult:   *new(R),

		needs:     func(Command) Feature { return "" },
		validate:  func(Command) error { return nil },
		admit:     func(Command, Admission) error { return nil },
		unchanged: func(Command, *Reader) (any, error) { return *new(R), nil },
		redact:    func(result any, _ model.Permit) any { return result },
		subject:   func(Command) string { return "" },
	}
	commandTypes[reflect.TypeFor[C]()], commandTags[tag] = t, t
	return CommandDefinition[C, R]{t}
}

// ValidatedBy refuses a command that is malformed or past a limit, whatever the catalog holds. The
// checks run in order, before the log only, so a later version may change them.
func (d CommandDefinition[C, R]) ValidatedBy(checks ...func(C) error) CommandDefinition[C, R] {
	d.t.validate = func(c Command) error {
		for _, check := range checks {
			if err := check(c.(C)); err != nil {
				return err
			}
		}
		return nil
	}
	return d
}

// AdmittedBy refuses a command for what the catalog holds now, such as one that would cost too much.
// It runs after the rights are checked and before the log, so the rows may change again.
func (d CommandDefinition[C, R]) AdmittedBy(admit func(C, Admission) error) CommandDefinition[C, R] {
	d.t.admit = func(c Command, a Admission) error { return admit(c.(C), a) }
	return d
}

// AnsweredUnchangedBy gives the result of a command that was neither refused nor allowed any change,
// and so is not applied. Without it, that is the zero value.
func (d CommandDefinition[C, R]) AnsweredUnchangedBy(answer func(C, *Reader) (R, error)) CommandDefinition[C, R] {
	d.t.unchanged = func(c Command, tx *Reader) (any, error) { return answer(c.(C), tx) }
	return d
}

// RedactedBy leaves out of a result what its caller may not see.
func (d CommandDefinition[C, R]) RedactedBy(redact func(R, model.Permit) R) CommandDefinition[C, R] {
	d.t.redact = func(result any, p model.Permit) any { return redact(result.(R), p) }
	return d
}

// Using declares the features that the command asks [Tx.Supports] about.
func (d CommandDefinition[C, R]) Using(features ...Feature) CommandDefinition[C, R] {
	d.t.features = features
	return d
}

// Needing keeps a command out of the log while a server lacks the feature that need returns for it,
// if any. That is for commands that make no sense without the feature. It must be among those of
// [CommandDefinition.Using].
func (d CommandDefinition[C, R]) Needing(need func(C) Feature) CommandDefinition[C, R] {
	d.t.needs = func(c Command) Feature { return need(c.(C)) }
	return d
}

func typeOf(c Command) *commandType {
	t := commandTypes[reflect.TypeOf(c)]
	if t == nil {
		panic(fmt.Sprintf("the command %T has not been defined: call engine.DefineCommand", c))
	}
	return t
}

// Validate returns a domain error if c is malformed or past a limit, whatever the catalog holds.
func Validate(c Command) error { return typeOf(c).validate(c) }

// CommandTags lists the commands and the features that this version understands.
func CommandTags() []string {
	tags := append(slices.Collect(maps.Keys(commandTags)), assumingTag, attributedTag)
	for _, f := range definedFeatures {
		tags = append(tags, string(f))
	}
	slices.Sort(tags)
	return tags
}

// A Message is a command or a query in transit.
type Message struct {
	Tag  string
	Body jsontext.Value
	// by is set by the leader alone, on the way into the log.
	by *attributed
}

func encodeMessage(tag string, value any) (Message, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return Message{}, model.Errorf(model.Invalid, "Cannot encode this request: %v", err)
	}
	return Message{Tag: tag, Body: body}, nil
}

// EncodeCommand returns c as a message for a server or for the log.
func EncodeCommand(c Command) (Message, error) { return encodeMessage(typeOf(c).tagFor(c), c) }

// DecodeCommand is the reverse of [EncodeCommand]. It refuses a field that this version does not
// know, and a body that [cost.CheckJSON] does.
func DecodeCommand(m Message) (Command, error) {
	if err := cost.CheckJSON(m.Body); err != nil {
		return nil, err
	}
	return decodeCommand(m)
}

// decodeCommand has no limit, as an entry that is in the log has to be applied.
func decodeCommand(m Message) (Command, error) {
	t := commandTags[m.Tag]
	if t == nil {
		return nil, fmt.Errorf("unknown command %q", m.Tag)
	}
	return t.decode(m.Body)
}

// DecodeResult reads the JSON of c's result.
func DecodeResult(c Command, data []byte) (any, error) { return typeOf(c).decodeResult(data) }

// ServerOnly is embedded by the commands that only a server itself may issue. It does so as
// [model.Unrestricted], which is never asked, so any permit that is asked is refused.
type ServerOnly struct{}

func (ServerOnly) Authorize(*Rights) error {
	return model.Errorf(model.Denied, "Permission denied: only a server may issue this command")
}

// serverOnly keeps the embedded field out of a command's exported names.
type serverOnly = ServerOnly
