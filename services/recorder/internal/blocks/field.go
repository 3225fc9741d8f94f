package blocks

import (
	"database/sql"
	"math"
)

// Kind is the type that a field has in SQL.
type Kind int

// The kinds of field.
const (
	Float   Kind = iota // double precision
	Integer             // bigint
	Boolean             // 0 or 1
	Health              // an index into healths
)

// Habit says what an Encoder may assume of a field's values. A wrong assumption costs space and loses nothing.
type Habit int

// The habits.
const (
	Varies     Habit = iota // it has its usual encoding
	Steady                  // it seldom changes, so the layout holds its value
	Shared                  // an event's subjects mostly agree on it, and those that do share their bits
	MostlyZero              // it is Steady at zero, and Varies once it has left it
	Optional                // a subject either always has it or never does, and then it takes no bits
	Rising                  // it is Optional, and grows so slowly that its usual grid serves for hours from a base in the layout
)

// Field is one number of a sample.
type Field struct {
	Name  string
	Kind  Kind
	Scale int64 // the units in 1 of a Float
	Habit Habit
	Usual Grid
}

// Grid holds the units Base + Step × code, for the codes that fit in Width bits.
// Code 0 stands for a null or an odd value.
type Grid struct {
	Width int
	Step  int64
	Base  int64
}

// upward returns the grid whose least value is first.
func upward(first, step int64, width int) Grid {
	return Grid{Width: width, Step: step, Base: first - step}
}

// reaching returns a grid of the same width, moved by whole lengths so that the units are within its range.
func (g Grid) reaching(units int64) Grid {
	length := g.Step * (1<<g.Width - 1)
	g.Base += units - units%length
	return g
}

// Encoding says where a field's code is in a part, and what it means.
type Encoding struct {
	At int // the first bit, from 0
	Grid
}

// constant returns the encoding of a field that has one value. It reads the bit that says that the subject is present.
func constant(presentAt int, units int64) Encoding {
	return Encoding{At: presentAt, Grid: Grid{Width: 1, Base: units}}
}

func (g Grid) isConstant() bool { return g.Width > 0 && g.Step == 0 }

const (
	// maxUnits bounds the units that go on a grid, so that no step of their decoding overflows.
	maxUnits = 1 << 61
	// maxWholeFloat bounds the integers that a double precision holds exactly.
	maxWholeFloat = 1 << 53
)

// code returns the code of a value, or 0 if the grid does not have it.
func (g Grid) code(v Value) uint64 {
	if v.form != exact || g.Step == 0 || !withinUnits(v.units) || v.units <= g.Base {
		return 0
	}
	distance := uint64(v.units - g.Base)
	code := distance / uint64(g.Step)
	if code*uint64(g.Step) != distance || code>>g.Width != 0 {
		return 0
	}
	return code
}

func withinUnits(units int64) bool { return units > -maxUnits && units < maxUnits }

// Value is one field of a sample. The zero value is null.
type Value struct {
	form  form
	units int64 // of an odd value, the bits of its float
}

type form uint8

const (
	null  form = iota
	exact      // a whole number of the field's units
	odd        // a float that is not
)

// Int returns the value of an integer.
func Int(number *int64) Value {
	if number == nil {
		return Value{}
	}
	return Value{form: exact, units: *number}
}

// Bool returns the value of a boolean.
func Bool(set bool) Value {
	if set {
		return Value{form: exact, units: 1}
	}
	return Value{form: exact}
}

// healths are the states that have a code. A new one goes at the end.
var healths = []string{"ok", "throttled", "faulty", "stalled", "lost", "unmeasured"}

// State returns the value of a GPU's health. One that has no code is returned as text, for Subject.OtherHealth.
func State(health *string) (Value, sql.NullString) {
	if health == nil {
		return Value{}, sql.NullString{}
	}
	for i, known := range healths {
		if known == *health {
			return Value{form: exact, units: int64(i + 1)}, sql.NullString{}
		}
	}
	return Value{}, sql.NullString{String: *health, Valid: true}
}

// Number returns the field's value for a number, which must be whole unless the field is a Float.
// A NaN or an infinity would spoil every aggregate, and becomes null.
func (f *Field) Number(number *float64) Value {
	if number == nil || math.IsNaN(*number) || math.IsInf(*number, 0) {
		return Value{}
	}
	if f.Kind != Float {
		return Value{form: exact, units: int64(*number)}
	}

	if scaled := *number * float64(f.Scale); math.Abs(scaled) < maxUnits {
		v := Value{form: exact, units: int64(math.Round(scaled))}
		if *number == math.Trunc(*number) {
			v.units = int64(*number) * f.Scale // the product of floats may have been rounded
		}
		if math.Float64bits(f.float(v)) == math.Float64bits(*number) {
			return v
		}
	}
	return Value{form: odd, units: int64(math.Float64bits(*number))}
}

// float returns a value that is not null as the views compute it.
func (f *Field) float(v Value) float64 {
	switch {
	case v.form == odd:
		return math.Float64frombits(uint64(v.units))
	case f.Kind == Float:
		return float64(v.units) / float64(f.Scale)
	default:
		return float64(v.units)
	}
}

// canBeOdd reports whether the array of odd values would keep the value exactly.
func (f *Field) canBeOdd(v Value) bool {
	return f.Kind == Float || v.units >= -maxWholeFloat && v.units <= maxWholeFloat
}
