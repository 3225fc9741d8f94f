package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	leaseTTL = 10 * time.Second
	// A leader stands down well before its lease can pass to another.
	leaseMargin = 3 * time.Second
	leaseRenew  = time.Second
)

// KV opens a bucket, and creates it if it is missing. It changes none that exists.
func (b *Bus) KV(ctx context.Context, config jetstream.KeyValueConfig) (jetstream.KeyValue, error) {
	config.Replicas = b.replicas
	kv, err := openOrCreate(ctx, b, "KV_"+config.Bucket, jetstream.ErrBucketNotFound,
		func(ctx context.Context) (jetstream.KeyValue, error) { return b.js.KeyValue(ctx, config.Bucket) },
		func(ctx context.Context) (jetstream.KeyValue, error) { return b.js.CreateKeyValue(ctx, config) })
	if err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", config.Bucket, err)
	}
	return kv, nil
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
	kv       jetstream.KeyValue
	revision uint64
	renewed  time.Time // when the last successful write was sent
}

var errLed = errors.New("another replica leads")

func (l *lease) acquire(ctx context.Context) (err error) {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if l.kv, err = l.bus.KV(ctx, jetstream.KeyValueConfig{Bucket: "GPUYARD_LEADERS", TTL: leaseTTL}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, leaseMargin)
	defer cancel()
	l.renewed = time.Now()
	if l.revision, err = l.kv.Create(ctx, l.name, l.holder); errors.Is(err, jetstream.ErrKeyExists) {
		l.revision, err = l.reclaim(ctx)
	}
	return err
}

// reclaim renews a lease that is ours under a revision that we never heard of, because a reply was lost.
func (l *lease) reclaim(ctx context.Context) (uint64, error) {
	entry, err := l.kv.Get(ctx, l.name)
	if err != nil || string(entry.Value()) != string(l.holder) {
		return 0, errLed
	}
	return l.kv.Update(ctx, l.name, l.holder, entry.Revision())
}

// keep renews the lease, and returns when it is lost or in doubt.
func (l *lease) keep(ctx context.Context) {
	for retry.Sleep(ctx, leaseRenew) {
		sent, safeUntil := time.Now(), l.renewed.Add(leaseTTL-leaseMargin)
		if sent.After(safeUntil) {
			return
		}
		call, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(2*leaseRenew, time.Until(safeUntil)))
		revision, err := l.kv.Update(call, l.name, l.holder, l.revision)
		if errors.Is(err, jetstream.ErrKeyExists) {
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
	_ = l.kv.Delete(ctx, l.name, jetstream.LastRevision(l.revision)) // else it lapses
}
