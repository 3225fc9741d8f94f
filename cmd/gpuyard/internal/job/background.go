package job

import (
	"context"
	"sync"
	"time"
)

// backgroundCalls are calls to services that the job does not wait for, since a service may be away for long.
type backgroundCalls struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// begin sets the context of the calls. It comes before the first run.
func (b *backgroundCalls) begin(ctx context.Context) {
	b.ctx, b.cancel = context.WithCancel(ctx)
}

// run starts a call that retries until its context ends. An error is dropped: if a service refuses the call, there is
// nothing left to tell it.
func (b *backgroundCalls) run(call func(context.Context) error) {
	b.running.Go(func() { _ = call(b.ctx) })
}

// finish waits for the calls and cancels those that outlast the limit. It reports whether all ended in time.
func (b *backgroundCalls) finish(limit time.Duration) bool {
	timer := time.AfterFunc(limit, b.cancel)
	defer b.cancel()

	b.running.Wait()
	return timer.Stop()
}
