package mesh

// These are for the tests that open a whole store, which have to be outside the package.

const MaxEntrySize = maxEntrySize

var (
	CheckEntry = checkEntry
	EntryFrom  = entryFrom
)
