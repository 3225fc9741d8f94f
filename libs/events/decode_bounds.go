package events

import (
	"errors"
	"fmt"
	"math"
)

// The decoders allocate what a body declares and recurse as deep as it nests, so a scan bounds both first.
const (
	maxDepth    = 32
	maxElements = 1 << 17
)

var (
	errCutShort = errors.New("the body ends inside a value")
	errTooDeep  = fmt.Errorf("the body nests deeper than %d levels", maxDepth)
	errTooMany  = fmt.Errorf("the body has more than %d list elements", maxElements)
)

// scanMsgpack checks that body is one bounded MessagePack map, and returns its "type".
func scanMsgpack(body []byte) (Type, error) {
	if len(body) == 0 || body[0]&0xf0 != 0x80 && body[0] != 0xde && body[0] != 0xdf {
		return "", errors.New("the body is no MessagePack map: send JSON with the header Content-Type: application/json")
	}
	s := scanner{rest: body}
	if s.value(0); s.err == nil && len(s.rest) > 0 {
		s.err = fmt.Errorf("%d bytes follow the event", len(s.rest))
	}
	return s.eventType, s.err
}

type scanner struct {
	rest      []byte
	elements  uint64
	eventType Type
	err       error
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.rest = nil
}

func (s *scanner) take(n uint64) []byte {
	if n > uint64(len(s.rest)) {
		s.fail(errCutShort)
		return nil
	}
	taken := s.rest[:n]
	s.rest = s.rest[n:]
	return taken
}

func (s *scanner) number(size uint64) (n uint64) {
	for _, b := range s.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

// value passes one value, and returns its bytes if it is a string.
func (s *scanner) value(depth int) []byte {
	switch code := byte(s.number(1)); {
	case code <= 0x7f || code >= 0xe0 || code == 0xc0 || code == 0xc2 || code == 0xc3:
	case code <= 0x8f:
		s.pairs(uint64(code&0x0f), depth)
	case code <= 0x9f:
		s.list(uint64(code&0x0f), depth)
	case code <= 0xbf:
		return s.take(uint64(code & 0x1f))
	case code == 0xc1:
		s.fail(errors.New("the body holds the byte 0xc1, which MessagePack never uses"))
	case code <= 0xc6: // binary
		s.take(s.number(1 << (code - 0xc4)))
	case code <= 0xc9: // extension
		s.take(s.number(1<<(code-0xc7)) + 1)
	case code == 0xca:
		s.finite(float64(math.Float32frombits(uint32(s.number(4)))))
	case code == 0xcb:
		s.finite(math.Float64frombits(s.number(8)))
	case code <= 0xcf:
		if n := s.number(1 << (code - 0xcc)); n > math.MaxInt64 {
			s.fail(fmt.Errorf("the number %d does not fit an int64: write an unknown value as null", n))
		}
	case code <= 0xd3:
		s.take(1 << (code - 0xd0))
	case code <= 0xd8: // extension of fixed size
		s.take(1<<(code-0xd4) + 1)
	case code <= 0xdb:
		return s.take(s.number(1 << (code - 0xd9)))
	case code <= 0xdd:
		s.list(s.number(2<<(code-0xdc)), depth)
	default:
		s.pairs(s.number(2<<(code-0xde)), depth)
	}
	return nil
}

func (s *scanner) finite(f float64) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		s.fail(fmt.Errorf("a number is %v: write an unknown value as null", f))
	}
}

func (s *scanner) list(n uint64, depth int) {
	if s.elements += n; s.elements > maxElements {
		s.fail(errTooMany)
	}
	if depth >= maxDepth {
		s.fail(errTooDeep)
	}
	for ; n > 0 && s.err == nil; n-- {
		s.value(depth + 1)
	}
}

func (s *scanner) pairs(n uint64, depth int) {
	if depth >= maxDepth {
		s.fail(errTooDeep)
	}
	for ; n > 0 && s.err == nil; n-- {
		key, value := s.value(depth+1), s.value(depth+1)
		if depth == 0 && string(key) == "type" {
			s.eventType = Type(value)
		}
	}
}

// scanJSON applies the same bounds to JSON, and leaves its syntax to the decoder.
func scanJSON(body []byte) error {
	open := make([]byte, 0, maxDepth)
	elements, quoted := 0, false
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			if open = append(open, c); len(open) > maxDepth {
				return errTooDeep
			}
		case len(open) == 0:
		case c == '}' || c == ']':
			open = open[:len(open)-1]
		case c == ',' && open[len(open)-1] == '[':
			if elements++; elements >= maxElements {
				return errTooMany
			}
		}
	}
	return nil
}
