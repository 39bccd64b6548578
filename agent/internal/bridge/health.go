package bridge

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// maxProblems bounds those that are shown.
const maxProblems = 100

// health is what each part of a link has to report. Its methods may be called concurrently.
type health struct {
	mu sync.Mutex
	// problems are by the part that has them.
	problems map[string][]string
	// behind has since when a part has had work that is not done.
	behind map[string]time.Time
}

// fallBehind notes that a part has work, unless it has had some for longer.
func (h *health) fallBehind(part string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.behind == nil {
		h.behind = map[string]time.Time{}
	}
	if _, already := h.behind[part]; !already {
		h.behind[part] = time.Now()
	}
}

func (h *health) catchUp(part string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.behind, part)
}

// setProblems replaces a part's, and returns those that are new.
func (h *health) setProblems(part string, problems []string) (added []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.problems == nil {
		h.problems = map[string][]string{}
	}
	problems = slices.Sorted(slices.Values(problems))
	problems = problems[:min(len(problems), maxProblems)]
	for _, p := range problems {
		if !slices.Contains(h.problems[part], p) {
			added = append(added, p)
		}
	}
	h.problems[part] = problems
	return added
}

// summary returns how long the oldest work has waited, and the problems.
func (h *health) summary() (lag time.Duration, problems []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, since := range h.behind {
		lag = max(lag, time.Since(since))
	}
	for _, part := range slices.Sorted(maps.Keys(h.problems)) {
		for _, p := range h.problems[part] {
			problems = append(problems, part+": "+p)
		}
	}
	return lag, problems[:min(len(problems), maxProblems)]
}

// report replaces a part's problems, and logs those that are new.
func (l *link) report(ctx context.Context, part string, problems ...string) {
	if ctx.Err() != nil {
		return
	}
	for _, p := range l.health.setProblems(part, problems) {
		l.Logger.Warn("the bridge has a problem", "with", part, "problem", p)
	}
}
