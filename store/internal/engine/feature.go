package engine

import "slices"

// A Feature is a new effect of commands that have been released, such as a new kind of row.
//
// A server that does not know it would apply those commands without it, and differ from the others.
// So the leader names the feature in a command's line only once every server lists it among its
// tags, and every replica goes by the line.
type Feature string

var definedFeatures []Feature

// DefineFeature takes a name and a version, as a command's tag has them.
func DefineFeature(tag string) Feature {
	definedFeatures = append(definedFeatures, Feature(tag))
	return Feature(tag)
}

// Supports reports whether the command may have the feature's effect. Its type must declare the
// feature with [CommandDefinition.Using].
func (tx *Tx) Supports(f Feature) bool {
	if !slices.Contains(tx.declared, f) {
		panic("the command does not declare the feature " + string(f))
	}
	return slices.Contains(tx.supported, f)
}

// knownFeatures returns those that a command may use, given what every server knows.
func knownFeatures(declared []Feature, log *Log) (known []Feature) {
	for _, f := range declared {
		if log.knows(string(f)) {
			known = append(known, f)
		}
	}
	return known
}
