package admission

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
	"github.com/gpuyard/gpuyard/services/admission/internal/ledger"
)

// server answers calls from one ledger.
type server struct {
	*service
	ledger *ledger.Ledger
	stops  []func()
	err    error
}

func (s *service) serve(ctx context.Context, l *ledger.Ledger) (stop func(), err error) {
	srv := &server{service: s, ledger: l}
	cancel := func(force bool) func(*decide.State, grants.Cancel, time.Time) grants.Decision {
		return func(b *decide.State, c grants.Cancel, now time.Time) grants.Decision { return b.Cancel(c, force, now) }
	}
	route(ctx, srv, grants.CallAcquire, (*decide.State).Acquire)
	route(ctx, srv, grants.CallRenew, (*decide.State).Renew)
	route(ctx, srv, grants.CallAdopt, (*decide.State).Adopt)
	route(ctx, srv, grants.CallRelease, (*decide.State).Release)
	route(ctx, srv, grants.CallCancel, cancel(false))
	route(ctx, srv, grants.CallForceCancel, cancel(true))
	route(ctx, srv, grants.CallDrain, (*decide.State).Drain)
	route(ctx, srv, grants.CallUndrain, (*decide.State).Undrain)
	route(ctx, srv, grants.CallList, (*decide.State).List) // last, because readiness asks it
	if srv.err != nil {
		srv.stop()
	}
	return srv.stop, srv.err
}

func (s *server) stop() {
	for _, stop := range s.stops {
		stop()
	}
}

// route answers a call with one of the book's methods.
func route[Args, Reply any](ctx context.Context, s *server, call string, method func(*decide.State, Args, time.Time) Reply) {
	took := s.metrics.calls.WithLabelValues(call)
	stop, err := bus.Serve(ctx, s.Bus, call, func(ctx context.Context, args Args) (Reply, error) {
		began := time.Now()
		reply, err := ledger.Decide(ctx, s.ledger, func(b *decide.State, now time.Time) Reply { return method(b, args, now) })
		took.Observe(time.Since(began).Seconds())
		if d, ok := any(reply).(grants.Decision); ok && d.Cause == decide.Busy {
			err = errors.New(d.Reason)
		}
		if err != nil {
			return reply, &bus.Error{Code: bus.CodeBusy, Message: err.Error() + "; send the same request again"}
		}
		return reply, nil
	})
	if s.err = errors.Join(s.err, err); err == nil {
		s.stops = append(s.stops, stop)
	}
}

// answered is the readiness check: this replica answers, or it stands by while another does.
func (s *service) answered(ctx context.Context) error {
	if err := s.Bus.Ready(ctx); err != nil || s.leading.Load() != nil {
		return err
	}
	// The page after the last node is empty.
	_, err := bus.Request[grants.Listing](ctx, s.Bus, grants.CallList, grants.Query{From: "\U0010FFFF"})
	if err != nil {
		return fmt.Errorf("no replica answers yet: %w", err)
	}
	return nil
}
