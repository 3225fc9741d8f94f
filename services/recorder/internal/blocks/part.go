package blocks

import (
	"fmt"
	"slices"
)

// Part is one section's share of a block.
type Part struct {
	Layout int64
	Bits   []byte // the first bit is the highest of the first byte
	Length int    // in bits; a block that lacks the section has none
	Odd    []*float64
}

// reset makes the part an empty one of the layout, and keeps its memory.
func (p *Part) reset(l *Layout) {
	size := (l.bits + 7) / 8
	p.Layout = l.Key
	p.Length = l.bits
	p.Bits = slices.Grow(p.Bits[:0], size)[:size]
	p.Odd = p.Odd[:0]
	clear(p.Bits)
}

func (p *Part) has(place *Place) bool { return p.read(place.PresentAt, 1) == 1 }

// holds reports whether the place can keep the values exactly.
func (place *Place) holds(values []Value) bool {
	for i, v := range values {
		encoding := place.Encodings[i]
		if encoding.isConstant() {
			if v != (Value{form: exact, units: encoding.Base}) {
				return false
			}
		} else if !place.Fields[i].canBeOdd(v) && encoding.code(v) == 0 {
			return false
		}
	}
	return true
}

// put writes values that the place holds.
func (p *Part) put(place *Place, values []Value) {
	p.write(place.PresentAt, 1, 1)

	for i, v := range values {
		encoding := &place.Encodings[i]
		if v.form == null || encoding.isConstant() {
			continue
		}

		if code := encoding.code(v); code != 0 {
			p.write(encoding.At, encoding.Width, code)
			continue
		}

		at := place.OddAt + i
		for len(p.Odd) <= at {
			p.Odd = append(p.Odd, nil)
		}
		p.Odd[at] = new(place.Fields[i].float(v))
	}
}

// write sets the bits of a code.
func (p *Part) write(at, width int, code uint64) {
	for end := at + width; code != 0; {
		free := -end & 7 // the bits of this byte that follow the code
		p.Bits[(end-1)/8] |= byte(code << free)
		code >>= 8 - free
		end -= 8 - free
	}
}

func (p *Part) read(at, width int) (code uint64) {
	for width > 0 {
		skipped := at % 8
		taken := min(8-skipped, width)
		code = code<<taken | uint64(p.Bits[at/8]<<skipped>>(8-taken))
		at += taken
		width -= taken
	}
	return code
}

// Decode calls visit with each sample of a part that is in this layout. The sample holds until visit returns.
func (l *Layout) Decode(p *Part, visit func(*Sample)) error {
	if p.Length < l.bits {
		return fmt.Errorf("a block has %d bits, and its layout %d needs %d", p.Length, l.Key, l.bits)
	}

	var sample Sample
	for i := range l.Places {
		place := &l.Places[i]
		if !p.has(place) {
			continue
		}

		sample.Subject = place.Subject
		sample.Fields = place.Fields
		sample.Values = sample.Values[:0]
		for field := range place.Fields {
			sample.Values = append(sample.Values, p.value(place, field))
		}
		visit(&sample)
	}
	return nil
}

func (p *Part) value(place *Place, field int) Value {
	encoding := &place.Encodings[field]
	if code := p.read(encoding.At, encoding.Width); code != 0 {
		return Value{form: exact, units: encoding.Base + encoding.Step*int64(code)}
	}

	if at := place.OddAt + field; at < len(p.Odd) {
		return place.Fields[field].Number(p.Odd[at])
	}
	return Value{}
}
