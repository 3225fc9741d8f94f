package job

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// errands are calls to services that the job does not wait for, since the services may be away for long.
type errands struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (e *errands) begin(ctx context.Context) { e.ctx, e.cancel = context.WithCancel(ctx) }

// run starts a call that tries until its context ends. If a service refuses it, there is nothing left to tell.
func (e *errands) run(call func(context.Context) error) { e.running.Go(func() { _ = call(e.ctx) }) }

// finish gives the errands a last while, and reports whether that was enough.
func (e *errands) finish(limit time.Duration) bool {
	timer := time.AfterFunc(limit, e.cancel)
	defer e.cancel()
	e.running.Wait()
	return timer.Stop()
}

// logger shows the client's messages in the form of the job's own.
func (j *job) logger() *slog.Logger { return slog.New(noteHandler{j}) }

type noteHandler struct{ job *job }

func (noteHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (h noteHandler) WithAttrs([]slog.Attr) slog.Handler             { return h }
func (h noteHandler) WithGroup(string) slog.Handler                  { return h }

func (h noteHandler) Handle(_ context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		r.Message += ": " + a.Value.String()
		return true
	})
	h.job.note("%s", r.Message)
	return nil
}
