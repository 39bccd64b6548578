package model

import (
	"crypto/sha256"
	"strings"
)

// Truncate cuts text to at most limit bytes, and not inside a character.
func Truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "")
}

// NotInPlainName reports whether r is anything but an ASCII letter, a digit, a dash or an underscore.
func NotInPlainName(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// ContentHash tells one version of a token, policy or role from another.
func ContentHash(parts ...string) []byte {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return sum[:]
}

// PrefixEnd is above every key that starts with prefix: no UTF-8 text holds the byte 0xff.
func PrefixEnd(prefix string) string { return prefix + "\xff" }

// FoldCase gives one spelling to the names that SQLite's NOCASE takes for equal.
func FoldCase(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

// MaxNameLength bounds a name or an ID, in bytes. Other rows and answers repeat those. Like every
// limit, it keeps a request out of the log, and is not applied to what is stored.
const MaxNameLength = 2048

// CheckNameLength refuses a name past [MaxNameLength], in an error that starts with field.
func CheckNameLength(field, name string) error {
	if len(name) > MaxNameLength {
		return Errorf(TooLarge, "%s is too long (%d > %d bytes)", field, len(name), MaxNameLength)
	}
	return nil
}
