package inspect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/local"
	"github.com/muster/muster/store/internal/mesh"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// A Condition is what a database tells about the health of its agent. It passes no judgement.
type Condition struct {
	// Damage is what is wrong with the file. If there is any, no rows have been read.
	Damage   []string
	WALBytes int64
	Proxies  []LeasedProxy
	Syncs    []local.Sync
	// Statuses has every proxy and gateway, and Leases every lease. Both are empty for a file that an
	// earlier version has left.
	Statuses []local.LocalProxy
	Leases   []local.Lease
	// Changes count the recent changes of each check's status, the most first.
	Changes []StatusChanges
	// Root is the mesh's active root in PEM, if the file holds the catalog and the mesh has one.
	Root string
	// Intermediate is the last of that root's IntermediateCerts, if it has any.
	Intermediate string
	// Leaves are the certificates of the services that are still registered, without their keys.
	Leaves []local.Leaf
	// EntryFaults are those of the config entries, if the file holds the catalog.
	EntryFaults []mesh.EntryFault
}

// A LeasedProxy is a lease with the service that its proxy stands in for.
type LeasedProxy struct {
	local.Lease
	Destination, DestinationID string
}

// StatusChanges says how often a check went from one status to another.
type StatusChanges struct {
	Node, CheckID string
	Count         int
}

// Examine reads the whole database. It counts changes of status from the given time on.
func Examine(ctx context.Context, e *engine.Engine, since time.Time) (c Condition, err error) {
	if e.Path() == "" {
		err = e.View(ctx, model.Unrestricted, func(tx *engine.ReadTx) error { return c.read(context.WithoutCancel(ctx), tx.Conn, since) })
		return c, err
	}
	// A connection of its own has no cached pages to hide damage, and keeps no reader waiting.
	return ExamineFile(ctx, e.Path(), since)
}

// ExamineFile is [Examine] from outside the agent.
func ExamineFile(ctx context.Context, path string, since time.Time) (c Condition, err error) {
	f, err := OpenFile(ctx, path)
	if damaged(err) {
		return Condition{Damage: []string{err.Error()}}, nil
	}
	if err != nil {
		return Condition{}, err
	}
	defer f.Close()
	if wal, err := os.Stat(f.path + "-wal"); err == nil {
		c.WALBytes = wal.Size()
	}
	c.Damage, err = findDamage(ctx, f.conn)
	if err != nil || len(c.Damage) > 0 {
		return c, errors.Join(err, f.undisturbed())
	}
	err = c.read(ctx, f.conn, since)
	return c, errors.Join(err, f.undisturbed())
}

func damaged(err error) bool {
	code := sqlite.Code(err) & 0xff
	return code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB || errors.Is(err, sqlite.ErrNotSQLite)
}

func findDamage(ctx context.Context, c *sqlite.Conn) (damage []string, err error) {
	err = c.DB.SelectContext(ctx, &damage, `
		SELECT integrity_check FROM pragma_integrity_check WHERE integrity_check != 'ok'
		UNION ALL SELECT format('a row of %s refers to a missing row of %s', "table", parent) FROM pragma_foreign_key_check
		LIMIT 5`)
	if damaged(err) {
		return append(damage, err.Error()), nil
	}
	return damage, err
}

// readableDetails leaves out those that the first release let nest too deeply for SQLite.
const readableDetails = `iif(json_valid(details), details, '{}')`

func (c *Condition) read(ctx context.Context, db *sqlite.Conn, since time.Time) (err error) {
	err = db.DB.SelectContext(ctx, &c.Proxies, `
		SELECT l.service_id, s.name AS service, l.address, l.port, l.automatic,
			coalesce(`+readableDetails+` ->> '$.Proxy.DestinationServiceName', '') AS destination,
			coalesce(`+readableDetails+` ->> '$.Proxy.DestinationServiceID', '') AS destination_id
		FROM port_leases l JOIN local_services s ON s.id = l.service_id ORDER BY l.port, l.address`)
	if err != nil {
		return fmt.Errorf("read the leases: %w", err)
	}
	if err := c.readStatuses(db); err != nil {
		return fmt.Errorf("read the proxies: %w", err)
	}
	c.Syncs, err = local.ListSyncs(db)
	if err != nil {
		return fmt.Errorf("read the pending syncs: %w", err)
	}
	err = db.DB.SelectContext(ctx, &c.Changes, `
		SELECT node, check_id, count(*) AS count FROM check_history
		WHERE at_ms >= ? AND old_status != new_status
		GROUP BY node, check_id ORDER BY count DESC, node, check_id`, since.UnixMilli())
	if err != nil {
		return fmt.Errorf("read the history: %w", err)
	}
	err = db.DB.QueryRowContext(ctx, `
		SELECT coalesce(max(details ->> '$.RootCert'), ''), coalesce(max(details ->> '$.IntermediateCerts[#-1]'), '')
		FROM ca_roots WHERE trusted_until IS NULL`).Scan(&c.Root, &c.Intermediate)
	if err != nil {
		return fmt.Errorf("read the mesh's root: %w", err)
	}
	c.EntryFaults, err = mesh.FindEntryFaults(db)
	if err != nil {
		return fmt.Errorf("check the config entries: %w", err)
	}
	err = db.DB.SelectContext(ctx, &c.Leaves, `
		SELECT service, certificate FROM leaf_certificates
		WHERE service IN (SELECT coalesce(`+readableDetails+` ->> '$.Proxy.DestinationServiceName', name) FROM local_services) ORDER BY service`)
	if err != nil {
		return fmt.Errorf("read the certificates: %w", err)
	}
	return nil
}

func (c *Condition) readStatuses(db *sqlite.Conn) error {
	migrated, err := sqlite.SelectValue[bool](db, `SELECT 1 FROM sqlite_schema WHERE name = 'proxy_statuses'`)
	if err != nil || !migrated {
		return err
	}
	if c.Statuses, err = local.ListProxies(db); err != nil {
		return err
	}
	c.Leases, err = local.ListLeases(db)
	return err
}
