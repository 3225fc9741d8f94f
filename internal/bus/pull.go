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
	pullBytes = 4 << 20
	// pullExpiry is how long the server keeps a request open.
	pullExpiry = 3 * time.Second
	// maxSilence is how long a request may go unanswered. The server answers each one by its expiry, if only to end it.
	maxSilence = pullExpiry + 3*time.Second
	// pullPoll is how often a waiting puller checks its context and its connection.
	pullPoll = 250 * time.Millisecond
	// drainWait is how long a closing puller waits for one more message that is on its way.
	drainWait = 50 * time.Millisecond
)

var errSilent = errors.New("the consumer does not answer")

// puller reads a pull consumer, with one request open at a time, bounded in messages and bytes.
//
// It stands in for the client library's iterator, which keeps the server's status replies in a channel that is sized
// for the messages alone. Under a byte limit, or behind a slow handler, that iterator drops messages.
type puller struct {
	conn          *nats.Conn
	subject       string // where requests go
	request       []byte // the body of each
	batch         int    // messages that each asks for
	inboxPrefix   string
	replies       *nats.Subscription
	streamCreated time.Time

	requests     int           // sent so far; each one's number ends its reply subject
	replySubject string        // of the open request
	expected     int           // messages that it may still bring; 0 if none is open
	reconnects   uint64        // of the connection, when it was sent
	silence      time.Duration // spent waiting since the last reply
}

func (b *Bus) newPuller(stream *jetstream.StreamInfo, consumer string, batch, maxBytes int) (*puller, error) {
	p := &puller{
		conn:          b.conn,
		subject:       "$JS.API.CONSUMER.MSG.NEXT." + stream.Config.Name + "." + consumer,
		request:       fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, batch, maxBytes, pullExpiry),
		batch:         batch,
		inboxPrefix:   b.conn.NewInbox() + ".",
		streamCreated: stream.Created,
	}

	var err error
	p.replies, err = b.conn.SubscribeSync(p.inboxPrefix + "*")
	return p, err
}

// next returns a message, or one with no sequence if none came by the deadline. With a zero deadline it waits for ever.
func (p *puller) next(ctx context.Context, deadline time.Time) (Message, error) {
	for ctx.Err() == nil {
		wait := pullPoll
		if !deadline.IsZero() {
			wait = min(wait, time.Until(deadline))
		}
		if wait <= 0 {
			return Message{}, nil
		}

		if err := p.ensureRequest(); err != nil {
			return Message{}, err
		}

		raw, err := p.replies.NextMsg(wait)
		if errors.Is(err, nats.ErrTimeout) {
			// After a reconnect the open request may be lost, so there is no point in waiting for it.
			p.silence += wait
			if p.silence > maxSilence || p.conn.Stats().Reconnects != p.reconnects {
				return Message{}, errSilent
			}
			continue
		}
		if err != nil {
			return Message{}, err
		}
		p.silence = 0

		// The server gives an event a reply subject for its acknowledgement, and a status none. A publisher could
		// imitate a status's headers, but not that.
		if raw.Reply != "" {
			p.expected--
			m, err := newMessage(raw, p.streamCreated)
			if err != nil || m.Sequence > 0 {
				return m, err
			}
		} else if err := p.handleStatus(raw); err != nil {
			return Message{}, err
		}
	}
	return Message{}, ctx.Err()
}

// ensureRequest sends a request for messages, unless one is open.
func (p *puller) ensureRequest() error {
	if p.expected > 0 {
		return nil
	}

	p.requests++
	p.replySubject = p.inboxPrefix + strconv.Itoa(p.requests)
	p.expected = p.batch
	p.reconnects = p.conn.Stats().Reconnects
	return p.conn.PublishRequest(p.subject, p.replySubject, p.request)
}

// handleStatus notes that the server has ended the open request, and fails unless a new request can carry on.
func (p *puller) handleStatus(raw *nats.Msg) error {
	if raw.Subject != p.replySubject {
		return nil // it is about an earlier request
	}

	status := raw.Header.Get("Status")
	description := raw.Header.Get("Description")

	expired := status == "408"
	// If not even one message fitted, a new request would meet the same limit.
	full := description == "Message Size Exceeds MaxBytes" && p.expected < p.batch
	newLeader := description == "Leadership Change"
	if expired || full || newLeader {
		p.expected = 0
		return nil
	}
	return fmt.Errorf("the server ends the reading: %s %s", status, description)
}

// close returns the messages that had arrived and were never taken.
func (p *puller) close() (untaken []*nats.Msg) {
	_ = p.replies.Drain() // it fails only on a closed connection

	for {
		raw, err := p.replies.NextMsg(drainWait)
		if err != nil {
			_ = p.replies.Unsubscribe()
			return untaken
		}

		if raw.Reply != "" {
			untaken = append(untaken, raw)
		}
	}
}
