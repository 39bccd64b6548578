package model

import (
	"fmt"

	"github.com/go-json-experiment/json"
)

// ToJSON encodes equal values as equal text, so that comparing columns compares definitions.
func ToJSON(value any) (string, error) {
	text, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return "", Errorf(Invalid, "Cannot store this value: %v", err)
	}
	return string(text), nil
}

// FromJSON decodes a stored column. An empty text, object or array leaves value as it is, and any
// failure is a [ProgramError].
func FromJSON(text string, value any) error {
	if text == "{}" || text == "[]" || text == "" {
		return nil
	}
	if err := json.Unmarshal([]byte(text), value); err != nil {
		return ProgramError{Err: fmt.Errorf("decode a stored %T: %w", value, err)}
	}
	return nil
}
