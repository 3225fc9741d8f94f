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
	calls  bus.Calls
}

// serve starts to answer every call, or none if it fails.
func (s *service) serve(ctx context.Context, l *ledger.Ledger) (stop func(), err error) {
	cancel := func(state *decide.State, c grants.Cancel, now time.Time) grants.Decision {
		return state.Cancel(c, false, now)
	}
	forceCancel := func(state *decide.State, c grants.Cancel, now time.Time) grants.Decision {
		return state.Cancel(c, true, now)
	}

	srv := &server{service: s, ledger: l}
	route(ctx, srv, grants.CallAcquire, (*decide.State).Acquire)
	route(ctx, srv, grants.CallRenew, (*decide.State).Renew)
	route(ctx, srv, grants.CallAdopt, (*decide.State).Adopt)
	route(ctx, srv, grants.CallRelease, (*decide.State).Release)
	route(ctx, srv, grants.CallCancel, cancel)
	route(ctx, srv, grants.CallForceCancel, forceCancel)
	route(ctx, srv, grants.CallDrain, (*decide.State).Drain)
	route(ctx, srv, grants.CallUndrain, (*decide.State).Undrain)
	route(ctx, srv, grants.CallList, (*decide.State).List) // It comes last, because the readiness check calls it.

	return srv.calls.AllOrNone()
}

// route answers a call with a method of the state.
func route[Args, Reply any](ctx context.Context, s *server, call string, method func(*decide.State, Args, time.Time) Reply) {
	latency := s.metrics.calls.WithLabelValues(call)
	handle := func(ctx context.Context, args Args) (Reply, error) {
		began := time.Now()
		reply, err := ledger.Decide(ctx, s.ledger, func(state *decide.State, now time.Time) Reply {
			return method(state, args, now)
		})
		latency.Observe(time.Since(began).Seconds())

		// A backlog of events, like a failure to store, passes. Callers retry on this error.
		if d, ok := any(reply).(grants.Decision); ok && d.Cause == decide.Busy {
			err = errors.New(d.Reason)
		}
		if err != nil {
			return reply, &bus.Error{Code: bus.CodeBusy, Message: err.Error() + "; send the same request again"}
		}
		return reply, nil
	}

	s.calls.Add(bus.Serve(ctx, s.Bus, call, handle))
}

// checkAnswered is the readiness check. It passes if this replica answers, or stands by while another does.
func (s *service) checkAnswered(ctx context.Context) error {
	if err := s.Bus.Ready(ctx); err != nil {
		return err
	}
	if s.leading.Load() != nil {
		return nil
	}

	// The page after the last node is empty, so it costs the leader nothing.
	const afterEveryName = "\U0010FFFF"
	_, err := bus.Request[grants.Listing](ctx, s.Bus, grants.CallList, grants.Query{From: afterEveryName})
	if err != nil {
		return fmt.Errorf("no replica answers yet: %w", err)
	}
	return nil
}
