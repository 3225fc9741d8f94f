// Package retry holds the two loops that every service needs: try until it works, and repeat on a period.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
)

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()

	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return ctx.Err() == nil
	}
}

// Until calls try until it succeeds, with jittered pauses that grow to two seconds. It fails only when ctx ends.
// failed, if not nil, is told of each error that differs from the one before it, so that an outage is logged once.
func Until(ctx context.Context, try func() error, failed func(error)) error {
	lastReported := ""
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := try()
		if err == nil {
			return nil
		}

		if failed != nil && ctx.Err() == nil && err.Error() != lastReported {
			lastReported = err.Error()
			failed(err)
		}

		// The jitter keeps many clients from coming back at the same instant.
		jittered := pause/2 + rand.N(pause/2)
		if !Sleep(ctx, jittered) {
			return ctx.Err()
		}
	}
}

// Every calls pass at once and then on each period, until ctx ends. A slow pass skips ticks.
func Every(ctx context.Context, period time.Duration, pass func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()

	for ctx.Err() == nil {
		pass()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}
