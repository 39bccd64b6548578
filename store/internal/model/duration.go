package model

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
)

// A Duration is written to JSON as text such as "10s". It is read from that or from nanoseconds.
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalJSON implements [json.Marshaler].
func (d Duration) MarshalJSON() ([]byte, error) { return strconv.AppendQuote(nil, d.String()), nil }

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Duration) UnmarshalJSON(data []byte) error {
	if nanoseconds, err := strconv.ParseInt(string(data), 10, 64); err == nil {
		*d = Duration(nanoseconds)
		return nil
	}
	if nanoseconds, err := strconv.ParseFloat(string(data), 64); err == nil && math.Abs(nanoseconds) < math.MaxInt64 {
		*d = Duration(nanoseconds)
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		if parsed, err := time.ParseDuration(text); err == nil || text == "" {
			*d = Duration(parsed)
			return nil
		}
	}
	return fmt.Errorf("invalid duration %.40s: want one such as \"10s\"", data)
}

// CeilMillis rounds up, so that nothing expires early, but never past the longest duration.
func CeilMillis(d Duration) int64 {
	const almostOne = time.Millisecond - 1
	return (min(time.Duration(d), math.MaxInt64-almostOne) + almostOne).Milliseconds()
}

// ToMillis returns a time as a column holds it: in Unix milliseconds, with 0 for the zero time.
func ToMillis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// FromMillis is the reverse of [ToMillis].
func FromMillis(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}
