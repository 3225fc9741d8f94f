package events

import (
	"encoding/binary"
	"math"
)

// quickReader reads the plain forms of MessagePack. After its first surprise it is failed and empty,
// and every read gives a zero value, so callers check once at the end.
type quickReader struct {
	rest     []byte
	failed   bool
	elements int
	// Optional values point into these, so that an event costs a few allocations, not one a field.
	ints   []int64
	floats []float64
	names  []string
}

// keep returns a pointer to a copy of v in the block, and starts a new block when that one is full.
func keep[T any](block *[]T, v T, blockSize int) *T {
	if len(*block) == cap(*block) {
		*block = make([]T, 0, blockSize)
	}
	*block = append(*block, v)
	return &(*block)[len(*block)-1]
}

// blockSize guesses how many more values of a kind follow, given the bytes of a body for each.
func (r *quickReader) blockSize(bytesEach int) int { return min(len(r.rest)/bytesEach+2, 256) }

func (r *quickReader) fail() { r.rest, r.failed = nil, true }

var zeros [8]byte

// take returns the next n bytes. If there are fewer it fails, and returns enough zeros for any number.
func (r *quickReader) take(n int) []byte {
	if n > len(r.rest) {
		r.fail()
		return zeros[:]
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

// skip passes the literal if it comes next.
func (r *quickReader) skip(literal string) bool {
	if len(r.rest) < len(literal) || string(r.rest[:len(literal)]) != literal {
		return false
	}
	r.rest = r.rest[len(literal):]
	return true
}

// length reads the header of a map or a list, given its short and its 16-bit code.
func (r *quickReader) length(short, long byte) int {
	switch code := r.take(1)[0]; {
	case code&0xf0 == short:
		return int(code & 0x0f)
	case code == long:
		return int(binary.BigEndian.Uint16(r.take(2)))
	}
	r.fail()
	return 0
}

// text reads a string, and returns likely in place of a copy if they are equal.
func (r *quickReader) text(likely string) string {
	if text := r.textBytes(); string(text) != likely {
		return string(text)
	}
	return likely
}

// textBytes reads a string, and returns it as a part of the body.
func (r *quickReader) textBytes() []byte {
	var n int
	switch code := r.take(1)[0]; {
	case code&0xe0 == 0xa0:
		n = int(code & 0x1f)
	case code == 0xd9:
		n = int(r.take(1)[0])
	case code == 0xda:
		n = int(binary.BigEndian.Uint16(r.take(2)))
	default:
		r.fail()
	}
	return r.take(n)
}

// natural reads a whole number from 0 up.
func (r *quickReader) natural() int64 {
	switch code := r.take(1)[0]; {
	case code <= 0x7f:
		return int64(code)
	case code == 0xcc:
		return int64(r.take(1)[0])
	case code == 0xcd:
		return int64(binary.BigEndian.Uint16(r.take(2)))
	case code == 0xce:
		return int64(binary.BigEndian.Uint32(r.take(4)))
	case code == 0xcf || code == 0xd3:
		if n := int64(binary.BigEndian.Uint64(r.take(8))); n >= 0 {
			return n
		}
	}
	r.fail()
	return 0
}

// float reads a finite float64.
func (r *quickReader) float() float64 {
	if len(r.rest) >= 9 && r.rest[0] == 0xcb {
		if f := math.Float64frombits(binary.BigEndian.Uint64(r.take(9)[1:])); math.Abs(f) <= math.MaxFloat64 {
			return f
		}
	}
	r.fail()
	return 0
}

// quickObject is a map whose keys are asked for in the order in which they were written.
type quickObject struct {
	r    *quickReader
	left int // keys not yet read
}

func (r *quickReader) object() quickObject { return quickObject{r, r.length(0x80, 0xde)} }

// end fails if the map has a key that was not asked for in its turn.
func (o *quickObject) end() {
	if o.left != 0 {
		o.r.fail()
	}
}

// has passes the key, of under 32 bytes, if it comes next. It also passes a null value, and then reports false.
func (o *quickObject) has(key string) bool {
	rest, n := o.r.rest, len(key)+1
	if o.left == 0 || len(rest) <= n || rest[0] != 0xa0|byte(len(key)) || string(rest[1:n]) != key {
		return false
	}
	o.left--
	if rest[n] == 0xc0 {
		o.r.rest = rest[n+1:]
		return false
	}
	o.r.rest = rest[n:]
	return true
}

func (o *quickObject) text(key, likely string) string {
	if !o.has(key) {
		return ""
	}
	return o.r.text(likely)
}

func (o *quickObject) integer(key string) int64 {
	if !o.has(key) {
		return 0
	}
	return o.r.natural()
}

func (o *quickObject) boolean(key string) bool {
	if !o.has(key) || o.r.skip("\xc2") {
		return false
	}
	if !o.r.skip("\xc3") {
		o.r.fail()
	}
	return true
}

func (o *quickObject) optionalText(key string, likely *string) *string {
	if !o.has(key) {
		return nil
	}
	var guess string
	if likely != nil {
		guess = *likely
	}
	return keep(&o.r.names, o.r.text(guess), o.r.blockSize(140))
}

func (o *quickObject) optionalInt(key string) *int64 {
	if !o.has(key) {
		return nil
	}
	return keep(&o.r.ints, o.r.natural(), o.r.blockSize(70))
}

func (o *quickObject) optionalFloat(key string) *float64 {
	if !o.has(key) {
		return nil
	}
	return keep(&o.r.floats, o.r.float(), o.r.blockSize(70))
}

func (o *quickObject) bytes(key string) *Bytes {
	if !o.has(key) {
		return nil
	}
	opened, n := o.r.skip("\x82\xa5value"), o.r.natural()
	if !opened || n > 1<<53 || !o.r.skip("\xa4unit\xa5bytes") {
		o.r.fail()
	}
	return (*Bytes)(keep(&o.r.ints, n, o.r.blockSize(70)))
}

func (o *quickObject) percent(key string) *Percent {
	if !o.has(key) {
		return nil
	}
	opened, p := o.r.skip("\x82\xa5value"), o.r.float()
	if !opened || p < 0 || p > 100 || !o.r.skip("\xa4unit\xaapercentage") {
		o.r.fail()
	}
	return (*Percent)(keep(&o.r.floats, p, o.r.blockSize(70)))
}

func (o *quickObject) texts(key string) []string {
	texts := list[string](o, key)
	for i := range texts {
		texts[i] = o.r.text("")
	}
	return texts
}

// list reads the header of a list, and returns room for the caller to read its elements into.
func list[T any](o *quickObject, key string) []T {
	if !o.has(key) {
		return nil
	}
	n := o.r.length(0x90, 0xdc)
	if o.r.elements += n; n > len(o.r.rest) || o.r.elements > maxElements {
		o.r.fail()
		return nil
	}
	return make([]T, n)
}
