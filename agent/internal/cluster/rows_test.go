package cluster_test

import (
	"bytes"
	"database/sql"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/store"
)

// rows returns every row of a server's own catalog, by table. It reads the file, as a server that
// has yet to catch up passes even a stale request on to the leader.
func (n *node) rows() map[string][]string {
	t := n.dc.t
	tables := map[string][]string{}
	names := n.catalogTables()
	readFile(t, n.cfg.DB, func(tx *sql.Tx) {
		for _, table := range names {
			fields := column(t, tx, `SELECT group_concat('quote("' || name || '")', ' || '','' || ') FROM pragma_table_info('`+table+`')`)
			tables[table] = column(t, tx, `SELECT `+fields[0]+` FROM `+table+` ORDER BY 1`)
		}
	})
	return tables
}

// catalogTables returns the tables that are replicated, which are those of a snapshot.
func (n *node) catalogTables() (names []string) {
	t := n.dc.t
	archive, err := n.snapshot(stale)
	must(t, err)
	file, err := os.CreateTemp(n.cfg.DataDir, "snapshot")
	must(t, err)
	defer os.Remove(file.Name())
	_, err = store.ReadArchive(bytes.NewReader(archive), file)
	must(t, err)
	must(t, file.Close())
	readFile(t, file.Name(), func(tx *sql.Tx) {
		names = column(t, tx, `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND name != 'goose_db_version'`)
	})
	return names
}

// readFile shows read a database as it is at one moment.
func readFile(t *testing.T, path string, read func(*sql.Tx)) {
	db, err := sql.Open("sqlite", "file:"+path+"?mode=ro&_pragma=busy_timeout(60000)")
	must(t, err)
	defer db.Close()
	tx, err := db.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { must(t, tx.Rollback()) }()
	read(tx)
}

func column(t *testing.T, tx *sql.Tx, query string) (values []string) {
	rows, err := tx.QueryContext(t.Context(), query)
	must(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		must(t, rows.Scan(&value))
		values = append(values, value)
	}
	must(t, rows.Err())
	return values
}

func expectIdenticalReplicas(t *testing.T, servers []*node) {
	t.Helper()
	var difference string
	defer func() {
		if difference != "" {
			t.Log(difference)
		}
	}()
	eventually(t, "the replicas hold the same rows", func() bool {
		first := servers[0].rows()
		for _, s := range servers[1:] {
			difference = cmp.Diff(first, s.rows())
			if difference != "" {
				return false
			}
		}
		return true
	})
}
