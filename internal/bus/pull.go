package bus

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// pullBytes is what one request may bring, unless a Consumer says otherwise.
	pullBytes  = 4 << 20
	pullExpiry = 3 * time.Second
	// pullSilence is how long a request may go unanswered. The server answers each one by its expiry, if only to end it.
	pullSilence = pullExpiry + 3*time.Second
	pullPoll    = 250 * time.Millisecond
)

var errSilent = errors.New("the consumer does not answer")

// puller reads a pull consumer, with one request open at a time, bounded in messages and bytes.
//
// The client library's iterator keeps the server's status replies in a channel that is sized for the messages alone,
// so under a byte limit, or behind a slow handler, it drops messages.
type puller struct {
	conn    *nats.Conn
	subject string
	request []byte
	batch   int
	inbox   string
	replies *nats.Subscription
	created time.Time

	serial     int
	open       string // the open request's reply subject
	expected   int    // messages that it may still bring
	reconnects uint64 // of the connection, when it was sent
	silent     time.Duration
}

func (b *Bus) newPuller(stream *jetstream.StreamInfo, consumer string, batch, maxBytes int) (*puller, error) {
	p := &puller{
		conn: b.conn, subject: "$JS.API.CONSUMER.MSG.NEXT." + stream.Config.Name + "." + consumer,
		request: fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, batch, maxBytes, pullExpiry),
		batch:   batch, inbox: b.conn.NewInbox() + ".", created: stream.Created,
	}
	var err error
	p.replies, err = b.conn.SubscribeSync(p.inbox + "*")
	return p, err
}

// next returns a message, or one with no sequence if none came by the deadline. A zero deadline is none.
func (p *puller) next(ctx context.Context, deadline time.Time) (Message, error) {
	for ctx.Err() == nil {
		wait := pullPoll
		if !deadline.IsZero() {
			if wait = min(wait, time.Until(deadline)); wait <= 0 {
				return Message{}, nil
			}
		}
		if err := p.ask(); err != nil {
			return Message{}, err
		}
		raw, err := p.replies.NextMsg(wait)
		if errors.Is(err, nats.ErrTimeout) {
			if p.silent += wait; p.silent > pullSilence || p.conn.Stats().Reconnects != p.reconnects {
				return Message{}, errSilent
			}
			continue
		} else if err != nil {
			return Message{}, err
		}
		if m, err := p.take(raw); err != nil || m.Sequence > 0 {
			return m, err
		}
	}
	return Message{}, ctx.Err()
}

func (p *puller) ask() error {
	if p.expected > 0 {
		return nil
	}
	p.serial++
	p.open, p.expected, p.reconnects = p.inbox+strconv.Itoa(p.serial), p.batch, p.conn.Stats().Reconnects
	return p.conn.PublishRequest(p.subject, p.open, p.request)
}

// take reads a reply. A status has no reply subject of its own, which no publisher can imitate.
func (p *puller) take(raw *nats.Msg) (Message, error) {
	if p.silent = 0; raw.Reply != "" {
		p.expected--
		return newMessage(raw, p.created)
	}
	if raw.Subject != p.open {
		return Message{}, nil
	}
	switch status, description := raw.Header.Get("Status"), raw.Header.Get("Description"); {
	case status == "408", description == "Message Size Exceeds MaxBytes" && p.expected < p.batch, description == "Leadership Change":
		p.expected = 0
		return Message{}, nil
	default:
		return Message{}, fmt.Errorf("the server ends the reading: %s %s", status, description)
	}
}

// close returns the messages that had arrived and were never taken.
func (p *puller) close() (untaken []*nats.Msg) {
	_ = p.replies.Drain() // it fails only on a closed connection
	for {
		raw, err := p.replies.NextMsg(50 * time.Millisecond)
		if err != nil {
			_ = p.replies.Unsubscribe()
			return untaken
		}
		if raw.Reply != "" {
			untaken = append(untaken, raw)
		}
	}
}
