package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
)

// maxMatches is how many of the workloads that an ambiguous name may mean are listed.
const maxMatches = 20

// NameError says that a name means nothing that was recorded, or that it may mean several workloads.
type NameError struct {
	Message   string
	Ambiguous bool
}

func (e *NameError) Error() string { return e.Message }

// Find explains the requests that have an id, or else the move that has it, or else the workload that it names.
// It fails with a *NameError if there is none, or if the name may mean several workloads.
func Find(ctx context.Context, db *query.DB, id string, now time.Time) ([]Explanation, error) {
	requests, err := Request(ctx, db, id)
	if err != nil || len(requests) > 0 {
		return requests, err
	}

	name := strings.ToValidUTF8(id, "?")
	steps, err := db.MigrationSteps(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(steps) > 0 {
		return []Explanation{{
			Kind:       "migration",
			ID:         id,
			Time:       steps[0].Time,
			Simulated:  steps[0].Simulated,
			Paragraphs: Migration(steps),
		}}, nil
	}

	stories, err := FindWorkload(ctx, db, name, now)
	if err != nil || len(stories) > 0 {
		return stories, err
	}

	message := fmt.Sprintf("no request or move has the id %.300q, and no workload has that name; "+
		"`gpuyard report usage` lists workloads, and "+
		"a request is recorded a moment after it ends, if its router has --nats-url and a recorder runs", id)
	return nil, &NameError{Message: message}
}

// FindWorkload tells the story of the workload that a name means: of the real one, and then of a simulated one with
// the same full name. Of one user's jobs with one name it takes the latest. An unknown name gives none.
func FindWorkload(ctx context.Context, db *query.DB, name string, now time.Time) (stories []Explanation, err error) {
	matches, err := db.MatchWorkloads(ctx, name, maxMatches+1)
	if err != nil {
		return nil, err
	}

	namesakes := len(matches) > 1 && areRunsOfOneJob(name, matches)
	if namesakes {
		matches = matches[:1]
	}
	if slices.ContainsFunc(matches, func(m query.WorkloadMatch) bool { return m.Workload != matches[0].Workload }) {
		return nil, ambiguous(name, matches)
	}

	for _, match := range matches {
		story, err := Workload(ctx, db, match, now)
		if err != nil {
			return nil, err
		}
		if namesakes {
			story.Paragraphs = append(story.Paragraphs, "It is the latest job of that name. The view gpuyard.jobs lists the others.")
		}
		stories = append(stories, story)
	}
	return stories, nil
}

// areRunsOfOneJob reports whether one user gave each of the workloads this name.
func areRunsOfOneJob(name string, matches []query.WorkloadMatch) bool {
	return !slices.ContainsFunc(matches, func(m query.WorkloadMatch) bool {
		return m.Name == nil || *m.Name != name || m.UserName == nil || *m.UserName != optional.OrZero(matches[0].UserName)
	})
}

func ambiguous(name string, matches []query.WorkloadMatch) error {
	lines := []string{fmt.Sprintf("%.300q may mean several workloads; give one of them in full:", name)}
	for _, match := range matches[:min(len(matches), maxMatches)] {
		line := fmt.Sprintf("  %s, last seen %s", render.Safe(match.Workload), match.LastSeen.UTC().Format(dateAndClock))
		if match.Simulated {
			line += " (simulated)"
		}
		lines = append(lines, line)
	}

	if len(matches) > maxMatches {
		lines = append(lines, "  and more, which the view gpuyard.jobs lists")
	}
	return &NameError{Message: strings.Join(lines, "\n"), Ambiguous: true}
}
