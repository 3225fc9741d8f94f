package bus

import (
	"cmp"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gpuyard/gpuyard/libs/events"
)

// Message is an event as the stream holds it.
type Message struct {
	Subject     string
	ContentType string
	Body        []byte
	// Stored is when the stream took it, by the server's clock.
	Stored time.Time
	// Sequence is its place in the stream that was created at StreamCreated. It does not identify the event:
	// a repeat has another.
	Sequence      uint64
	StreamCreated time.Time
	// Redelivered says that this consumer has had it before.
	Redelivered bool

	raw      *nats.Msg
	delivery uint64 // its number among the messages that the consumer has sent
	pending  uint64 // how many the consumer has yet to send
}

// Event decodes the message.
func (m Message) Event() (events.Event, error) { return events.Unmarshal(m.Body, m.ContentType) }

func newMessage(raw *nats.Msg, streamCreated time.Time) (Message, error) {
	meta, err := raw.Metadata()
	if err != nil {
		return Message{}, err
	}

	return Message{
		Subject:       raw.Subject,
		ContentType:   contentType(raw.Header),
		Body:          raw.Data,
		Stored:        meta.Timestamp,
		Sequence:      meta.Sequence.Stream,
		StreamCreated: streamCreated,
		Redelivered:   meta.NumDelivered > 1,
		raw:           raw,
		delivery:      meta.Sequence.Consumer,
		pending:       meta.NumPending,
	}, nil
}

// contentType tries the usual spellings, because NATS headers are case-sensitive and publishers are used to HTTP.
func contentType(h nats.Header) string {
	return cmp.Or(h.Get("Content-Type"), h.Get("content-type"), h.Get("Content-type"))
}
