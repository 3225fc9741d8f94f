package events

import (
	"bytes"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
)

// MaxSize is the largest body of an event, in bytes. It leaves room for headers in NATS's default 1 MiB message.
const MaxSize = 1<<20 - 1<<10

// Marshal encodes an event as MessagePack. For JSON, use encoding/json.
func Marshal(e Event) ([]byte, error) {
	t, _ := e.route()
	if e.Head().Type != t {
		return nil, fmt.Errorf("a %s event has the type %q: fill its envelope with Source.Next", t, e.Head().Type)
	}
	if err := e.Head().check(); err != nil {
		return nil, fmt.Errorf("%s event: %w", t, err)
	}

	body := bytes.NewBuffer(make([]byte, 0, 1024))
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(body)
	enc.SetCustomStructTag("json")
	enc.UseCompactInts(true)
	enc.SetSortMapKeys(true)
	if err := enc.Encode(e); err != nil {
		return nil, fmt.Errorf("encode %s event: %w", t, err)
	}

	if body.Len() > MaxSize {
		return nil, fmt.Errorf("%s event is %d bytes, over the limit of %d: split it", t, body.Len(), MaxSize)
	}
	return body.Bytes(), nil
}
