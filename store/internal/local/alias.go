package local

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/store/internal/engine"
	"github.com/muster/muster/store/internal/model"
	"github.com/muster/muster/store/internal/sqlite"
)

// An alias of a local service changes in the same transaction as the checks that it mirrors.
// An alias of another node is a [Probe].
//
// An alias shows the first of the mirrored checks, ordered by worst status and then by ID. As an
// alias never mirrors itself, the first two checks decide the results of all aliases of a service.
// So those two are looked up once for all the aliases, and a change further down concerns none.

// The outputs of an alias that name no check.
const (
	aliasOfNothing = "No checks found."
	aliasPassing   = "All checks passing."
	aliasHidden    = "Aliased check failing. The token that registered this alias may not read its name or output."
)

// aliasOf returns the local service that d mirrors: "" for the node, nil if d is no local alias.
func (tx *changeTx) aliasOf(d *CheckDefinition) *string {
	if d.Type() != model.CheckAlias || d.AliasNode != "" && !strings.EqualFold(d.AliasNode, tx.Self.Name) {
		return nil
	}
	return &d.AliasService
}

// A rankedCheck is a check's place among those that an alias mirrors.
type rankedCheck struct {
	ID     string
	Status model.Status
}

func (c rankedCheck) before(other rankedCheck) bool {
	if c.Status == other.Status {
		return c.ID < other.ID
	}
	return c.Status.Worse(other.Status) == c.Status
}

func compareRanks(a, b mirroredCheck) int {
	if a.before(b.rankedCheck) {
		return -1
	}
	return 1
}

// An aliasTarget is what the aliases of one service, or of the node, mirror.
type aliasTarget struct {
	serviceID string
	missing   bool
	// first are the first two of its checks and the node's.
	first []mirroredCheck
}

type mirroredCheck struct {
	rankedCheck
	// Service is the name of its service. It is empty for a check of the node.
	Service, Name, Output string
}

// firstChecks returns the first two checks of a service, or of the node. It leaves out the local
// aliases among the node's: those count for every service, so two would mirror each other, and
// never recover.
func firstChecks(tx *engine.Reader, serviceID string) ([]mirroredCheck, error) {
	return sqlite.SelectAll[mirroredCheck](tx.Conn, `
		SELECT id, status, name, output FROM local_checks
		WHERE service_id IS nullif(?1, '') AND (?1 != '' OR alias_of IS NULL)
		ORDER BY CASE status WHEN 'critical' THEN 0 WHEN 'warning' THEN 1 ELSE 2 END, id LIMIT 2`, serviceID)
}

func (t *aliasTarget) resultOf(tx *changeTx, aliasID string) (status model.Status, output string, err error) {
	if t.missing {
		return model.Critical, fmt.Sprintf("Service %s could not be found on node %s", t.serviceID, tx.Self.Name), nil
	}
	at := slices.IndexFunc(t.first, func(c mirroredCheck) bool { return c.ID != aliasID })
	if at < 0 {
		return model.Passing, aliasOfNothing, nil
	}
	shown := t.first[at]
	if shown.Status == model.Passing {
		return model.Passing, aliasPassing, nil
	}
	rights, err := storedAliasRights(tx.Reader, aliasID)
	if err != nil {
		return "", "", err
	}
	if !rights.cover(shown.Service) {
		return shown.Status, aliasHidden, nil
	}
	return shown.Status, aliasFailing(shown.Name, shown.Output), nil
}

func aliasFailing(name, output string) string {
	return fmt.Sprintf("Aliased check %q failing: %s", name, output)
}

// AliasResult returns the result of an alias that mirrors these checks.
func AliasResult(mirrored []model.Check) (status model.Status, output string) {
	if len(mirrored) == 0 {
		return model.Passing, aliasOfNothing
	}
	status, output = model.Passing, aliasPassing
	for i := range mirrored {
		if c := &mirrored[i]; status.Worse(c.Status) != status {
			status, output = c.Status, aliasFailing(c.Name, c.Output)
		}
	}
	return status, output
}
