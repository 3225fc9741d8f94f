package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	leaseTTL = 10 * time.Second
	// A leader stands down well before its lease can pass to another.
	leaseMargin = 3 * time.Second
	leaseRenew  = time.Second
)

// leaseBucket holds a key for each lease, whose value is its holder's id.
var leaseBucket = BucketConfig{Name: "GPUYARD_LEADERS", TTL: leaseTTL}

// LeasesCreated returns when the bucket of leases was created. Terms start again in a new bucket, so two terms can be
// compared only if this time is the same for both.
func (b *Bus) LeasesCreated(ctx context.Context) (time.Time, error) {
	stream, err := b.js.Stream(ctx, bucketStream(leaseBucket.Name))
	if err != nil {
		return time.Time{}, fmt.Errorf("look up the leases: %w", err)
	}
	return stream.CachedInfo().Created, nil
}

// Lead runs lead whenever this process holds the named lease, until ctx ends or lead fails while it leads.
// lead's context ends when the lease is in doubt. A standby takes over at once after a clean stop, and in ten seconds after a crash.
//
// A lease is no fence, since a paused leader may act late. term grows with each new leader: store it with the state,
// change that by compare-and-set, and refuse to act under a lower one.
func (b *Bus) Lead(ctx context.Context, name string, lead func(ctx context.Context, term uint64) error) error {
	l := &lease{bus: b, name: name, holder: []byte(events.NewID())}
	for {
		if retry.Until(ctx, func() error { return l.acquire(ctx) }, func(err error) {
			b.log.Info("standing by", "lease", name, "reason", err)
		}) != nil {
			return nil //nolint:nilerr // the context ended, which is how a service stops
		}
		b.log.Info("leading", "lease", name)
		leading, deposed := context.WithCancel(ctx)
		term := l.revision
		var renewing sync.WaitGroup
		renewing.Go(func() { l.keep(leading); deposed() })
		err := lead(leading, term)
		finished := leading.Err() == nil
		deposed()
		renewing.Wait()
		l.release(ctx)
		if finished {
			return err
		}
	}
}

type lease struct {
	bus      *Bus
	name     string
	holder   []byte
	bucket   *Bucket[[]byte]
	revision uint64
	renewed  time.Time // when the last successful write was sent
}

var errLed = errors.New("another replica leads")

func (l *lease) acquire(ctx context.Context) (err error) {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if l.bucket, err = OpenRawBucket(ctx, l.bus, leaseBucket); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, leaseMargin)
	defer cancel()
	l.renewed = time.Now()
	if l.revision, err = l.bucket.Swap(ctx, l.name, l.holder, 0); errors.Is(err, ErrConflict) {
		l.revision, err = l.reclaim(ctx)
	}
	return err
}

// reclaim renews a lease that is ours under a revision that we never heard of, because a reply was lost.
func (l *lease) reclaim(ctx context.Context) (uint64, error) {
	entry, err := l.bucket.Get(ctx, l.name)
	if err != nil || string(entry.Value) != string(l.holder) {
		return 0, errLed
	}
	return l.bucket.Swap(ctx, l.name, l.holder, entry.Revision)
}

// keep renews the lease, and returns when it is lost or in doubt.
func (l *lease) keep(ctx context.Context) {
	for retry.Sleep(ctx, leaseRenew) {
		sent, safeUntil := time.Now(), l.renewed.Add(leaseTTL-leaseMargin)
		if sent.After(safeUntil) {
			return
		}
		call, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(2*leaseRenew, time.Until(safeUntil)))
		revision, err := l.bucket.Swap(call, l.name, l.holder, l.revision)
		if errors.Is(err, ErrConflict) {
			revision, err = l.reclaim(call)
		}
		cancel()
		if err == nil {
			l.revision, l.renewed = revision, sent
		} else if errors.Is(err, errLed) {
			return
		}
	}
}

func (l *lease) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = l.bucket.Delete(ctx, l.name, l.revision) // else it lapses
}
