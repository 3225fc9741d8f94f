// Package ops is what every service shows its operator: /healthz, /readyz and /metrics.
package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const checkTimeout = 2 * time.Second

// Service holds one service's readiness checks and metrics. It is safe for concurrent use.
type Service struct {
	// Name is the service's, such as recorder.
	Name string
	// Registry takes its metrics, whose names begin with gpuyard_.
	Registry *prometheus.Registry

	mu     sync.Mutex
	checks map[string]func(context.Context) error
}

// New returns a service that is not ready until it has a check, and every check passes.
func New(name string) *Service {
	return &Service{Name: name, Registry: prometheus.NewRegistry(), checks: map[string]func(context.Context) error{}}
}

// Check adds a condition of readiness, or replaces the one of that name.
func (s *Service) Check(name string, check func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checks[name] = check
}

// Set is Check for a condition that the service tracks itself. A nil problem passes.
func (s *Service) Set(name string, problem error) {
	s.Check(name, func(context.Context) error { return problem })
}

// Ready returns why the service is not ready, or nil.
func (s *Service) Ready(ctx context.Context) error {
	s.mu.Lock()
	checks := maps.Clone(s.checks)
	s.mu.Unlock()
	if len(checks) == 0 {
		return errors.New("starting")
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		if err := checks[name](ctx); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(problems...)
}

// Ready returns why any of the services is not ready, or nil.
func Ready(ctx context.Context, services ...*Service) error {
	var problems []error
	for _, s := range services {
		if err := s.Ready(ctx); err != nil {
			problems = append(problems, fmt.Errorf("%s is not ready: %w", s.Name, err))
		}
	}
	return errors.Join(problems...)
}

// Handler serves the three routes for the services of one process.
func Handler(services ...*Service) http.Handler {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	all := prometheus.Gatherers{process}
	for _, s := range services {
		all = append(all, s.Registry)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(all, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := Ready(r.Context(), services...); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	return mux
}
