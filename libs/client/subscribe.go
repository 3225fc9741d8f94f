package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Subscription describes a durable reading of one type of event.
type Subscription struct {
	// Name keeps its place on the server, across restarts. Programs that use the same name share the events.
	// It has up to 64 letters, digits, - and _. A place that nobody reads from for 30 days is forgotten.
	Name string
	// Since is where a new name begins, by the time at which the stream stored each event. The default is now.
	Since time.Time
	// Key keeps to one node, or to one model for routing records.
	Key string
	// Missed is called when the stream has dropped events, of this or another type or key, that were not yet read.
	// The count is a lower bound. The default logs a warning.
	Missed func(count uint64)
}

const (
	// subscriptionAckWait is how long a handler may take before its event is given out again.
	subscriptionAckWait = time.Minute
	// subscriptionExpiry is how long the server keeps the place of a subscription that nobody reads.
	subscriptionExpiry = 30 * 24 * time.Hour
)

var subscriptionName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// Subscribe calls handle with each event of type E, such as *events.Fault, one at a time until ctx ends.
//
// Delivery is at least once: if handle fails it gets the same event again, and after a crash, or a call that takes
// over a minute, an event may come twice under the same id. A slow subscriber falls behind, and slows nobody else.
// Subscribe keeps trying while NATS is away. It returns an error only for a wrong Subscription.
func Subscribe[E events.Event](
	ctx context.Context, c *Client, s Subscription, handle func(context.Context, E) error,
) error {
	var zero E
	eventType := events.TypeOf(zero)
	if eventType == "" {
		return errors.New("subscribe to one type of event, such as *events.Fault")
	}
	if !subscriptionName.MatchString(s.Name) {
		return fmt.Errorf("the subscription's name %q is not 1 to 64 letters, digits, - and _", s.Name)
	}

	if s.Missed == nil {
		s.Missed = func(count uint64) {
			c.log.Warn("the stream dropped unread events", "subscription", s.Name, "events", count)
		}
	}

	consumer := bus.Consumer{
		Name:    s.Name + "-" + string(eventType),
		Stream:  bus.StreamOf(eventType),
		Filters: []string{events.Filter(eventType, s.Key)},
		Since:   cmp.Or(s.Since, time.Now()),
		Batch:   1,
		AckWait: subscriptionAckWait,
		Expires: subscriptionExpiry,
		Missed:  func(first, last uint64) { s.Missed(last - first + 1) },
	}
	c.bus.Consume(ctx, consumer, func(ctx context.Context, batch []bus.Message) error {
		e, err := batch[0].Event()
		if typed, ok := e.(E); ok {
			return handle(ctx, typed)
		}

		c.log.Warn("passed over a message that is no such event", "subject", batch[0].Subject, "error", err)
		return nil
	})
	return nil
}
