// Package pages answers the console's routes. Each page reads its state from its address, asks the live fleet and
// the database, and hands typed blocks to package ui. Every list is cut to a page before it is drawn.
package pages

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/guard"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	liveInterval = 5 * time.Second
	pageTimeout  = 25 * time.Second
	maxInFlight  = 64
)

// Sources are what the pages are made from.
type Sources struct {
	DB      *query.DB
	Tracker *live.Tracker
	Stream  func(context.Context) error // says why the stream cannot be heard, if so
	Lock    *guard.Auth                 // nil if there is no token
	Log     *slog.Logger
}

type site struct {
	Sources
	slots      chan struct{}
	background background
}

// Handler serves every route. Reads that pages share run under ctx.
func Handler(ctx context.Context, sources Sources) http.Handler {
	s := &site{Sources: sources, slots: make(chan struct{}, maxInFlight), background: newBackground(ctx, sources.DB, sources.Tracker)}
	routes := http.NewServeMux()
	for path, page := range map[string]func(*visit) error{
		"/{$}": s.fleet, "/attention": s.attention, "/gpu": s.gpu, "/node": s.node, "/search": s.search,
		"/owners": s.owners, "/workload": s.workload, "/routing": s.routing, "/request": s.request,
		"/grants": s.grants, "/grant": s.grant, "/migrations": s.moves, "/migration": s.move,
		"/reports": s.reports, "/reports/": s.report, "/": noPage,
	} {
		routes.Handle("GET "+path, s.serve(page))
	}
	open := http.NewServeMux()
	open.HandleFunc("GET /assets/{name}", ui.ServeAsset)
	open.Handle("/", s.locked(open, routes))
	return open
}

// serve draws a page. If it fails part of the way, the reader gets that part, and is told what is missing.
func (s *site) serve(page func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case s.slots <- struct{}{}:
			defer func() { <-s.slots }()
		default:
			w.Header().Set("Retry-After", "5")
			http.Error(w, "The console is busy with other pages. Try again in a few seconds.", http.StatusServiceUnavailable)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), pageTimeout)
		defer cancel()
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * pageTimeout)) // a reader who stalls gives the slot back
		v := newVisit(ctx, r, time.Now())
		v.page.SignedIn, v.readNames = s.Lock != nil, func() map[string]*live.GPU { return byID(s.inventory(v).gpus) }
		if err := s.answer(w, v, page(v)); err != nil && r.Context().Err() == nil {
			s.Log.Error("a page could not be sent", "path", r.URL.Path, "error", err)
		}
	})
}

func (s *site) answer(w http.ResponseWriter, v *visit, failure error) error {
	if failure == nil && v.instead != nil {
		return v.instead(w)
	} else if failure == nil {
		return v.page.Write(w, http.StatusOK)
	}
	p := s.explainFailure(v, failure)
	switch {
	case v.plain:
		http.Error(w, p.title+". "+p.text, p.status)
		return nil
	case len(v.page.Blocks) > 0 && p.status == http.StatusServiceUnavailable:
		v.page.Add(ui.Notice{Tone: ui.Warn, Text: p.title + ". " + p.text})
		return v.page.Write(w, http.StatusOK)
	case p.status != http.StatusServiceUnavailable:
		v.page.Refresh, v.page.Range, v.page.Actions = 0, nil, nil
	}
	if v.page.Title == "" {
		v.page.Title = http.StatusText(p.status)
	}
	v.page.Blocks = []ui.Block{ui.Empty{Icon: "alert", Title: p.title, Text: p.text, Link: ui.Link{Text: "Go to the fleet", URL: "/"}}}
	return v.page.Write(w, p.status)
}

// problem is a failure in words for the reader.
type problem struct {
	status      int
	title, text string
}

func (p *problem) Error() string { return p.title + ": " + p.text }

func badAddress(format string, args ...any) error {
	return &problem{http.StatusBadRequest, "This address has a mistake", fmt.Sprintf(format, args...)}
}

func notFound(what, hint string) error {
	return &problem{http.StatusNotFound, "No such " + what + " is known", hint}
}

func noPage(*visit) error { return notFound("page", "Check the address, or pick a section.") }

// explainFailure keeps the database's own words, which name hosts and users, to the log.
func (s *site) explainFailure(v *visit, err error) *problem {
	if p, worded := errors.AsType[*problem](err); worded {
		return p
	}
	if !errors.Is(err, context.Canceled) {
		s.Log.Warn("a read from the database failed", "path", v.path, "error", err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return &problem{http.StatusServiceUnavailable, "The database took too long", "Choose a shorter range, or use gpuyard report or gpuyard sql, which wait longer."}
	}
	return &problem{http.StatusServiceUnavailable, "History is not available",
		"The database did not answer. Check it with gpuyard status; the console's log has the cause."}
}
