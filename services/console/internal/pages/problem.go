package pages

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// problem is a failure in words for the reader.
type problem struct {
	status int
	title  string
	text   string
}

func (p *problem) Error() string { return p.title + ": " + p.text }

func badAddress(format string, args ...any) error {
	return &problem{
		status: http.StatusBadRequest,
		title:  "This address has a mistake",
		text:   fmt.Sprintf(format, args...),
	}
}

func notFound(what, hint string) error {
	return &problem{
		status: http.StatusNotFound,
		title:  "No such " + what + " is known",
		text:   hint,
	}
}

// explainFailure turns an error into a problem. Any error that is not one already comes from the database.
// Its own text goes only to the log, because it names hosts and users.
func (s *site) explainFailure(req *pageRequest, err error) *problem {
	if known, ok := errors.AsType[*problem](err); ok {
		return known
	}
	if !errors.Is(err, context.Canceled) {
		s.Log.Warn("a read from the database failed", "path", req.path, "error", err)
	}

	if errors.Is(err, context.DeadlineExceeded) {
		return &problem{
			status: http.StatusServiceUnavailable,
			title:  "The database took too long",
			text:   "Choose a shorter range, or use gpuyard report or gpuyard sql, which wait longer.",
		}
	}
	return &problem{
		status: http.StatusServiceUnavailable,
		title:  "History is not available",
		text:   "The database did not answer. Check it with gpuyard status; the console's log has the cause.",
	}
}

// respondWithProblem tells the reader of a failure. If the database failed after a part of the page was built,
// the reader gets that part, with a notice of what is missing.
func respondWithProblem(w http.ResponseWriter, req *pageRequest, p *problem) error {
	if req.plainErrors {
		http.Error(w, p.title+". "+p.text, p.status)
		return nil
	}

	page := req.page
	isOutage := p.status == http.StatusServiceUnavailable
	if isOutage && len(page.Blocks) > 0 {
		page.Add(ui.Notice{Tone: ui.Warn, Text: p.title + ". " + p.text})
		return page.Write(w, http.StatusOK)
	}

	// An outage may end, so its page goes on updating. A wrong address stays wrong.
	if !isOutage {
		page.Refresh = 0
		page.Range = nil
		page.Actions = nil
	}
	if page.Title == "" {
		page.Title = http.StatusText(p.status)
	}
	page.Blocks = []ui.Block{ui.Empty{
		Icon:  "alert",
		Title: p.title,
		Text:  p.text,
		Link:  ui.Link{Text: "Go to the fleet", URL: "/"},
	}}
	return page.Write(w, p.status)
}
