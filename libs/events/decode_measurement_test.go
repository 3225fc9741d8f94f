package events

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// fill sets every field below v, so that a key added to the types is added to these tests.
// pick chooses among n cases; always choosing the last leaves nothing null or empty.
func fill(v reflect.Value, pick func(n int) int) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), pick)
		}
	case reflect.Pointer:
		if pick(3) > 0 {
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem(), pick)
		}
	case reflect.Slice:
		if n := pick(4) - 1; n >= 0 {
			v.Set(reflect.MakeSlice(v.Type(), n, n))
			for i := range n {
				fill(v.Index(i), pick)
			}
		}
	case reflect.Map:
		if pick(2) > 0 {
			v.Set(reflect.MakeMap(v.Type()))
			for _, key := range []string{"team", "", declaredByTest.Key} {
				element := reflect.New(v.Type().Elem()).Elem()
				fill(element, pick)
				v.SetMapIndex(reflect.ValueOf(key), element)
			}
		}
	case reflect.String:
		v.SetString([]string{"", "ok", "é\x00\xff", fmt.Sprintf("%300d", 1), "node-1/GPU-0f0e5a1c-58a1-4c3e-9d0a-0123456789ab"}[pick(5)])
	case reflect.Int64:
		v.SetInt([]int64{0, 127, 128, 65535, 65536, 1 << 53, 80 << 30}[pick(7)])
	case reflect.Float64:
		v.SetFloat([]float64{0, 100, 37.25}[pick(3)])
	case reflect.Bool:
		v.SetBool(pick(2) > 0)
	default:
		panic("fill does not know " + v.Type().String())
	}
}

func filledMeasurement(t require.TestingT, pick func(n int) int) []byte {
	m := new(Measurement)
	fill(reflect.ValueOf(m).Elem(), pick)
	m.ID, m.Type, m.TimeUnixUS = ContentID(), TypeMeasurement, 1700000000e6
	body, err := Marshal(m)
	require.NoError(t, err)
	return body
}

func lastCase(n int) int { return n - 1 }

// agrees checks that the general decoder gives whatever the quick one does, and says if that gave anything.
func agrees(t require.TestingT, body []byte) bool {
	quick, ok := quickMeasurement(body)
	if ok {
		general, err := fromAnyMsgpack(body)
		require.NoError(t, err)
		require.Equal(t, general, quick)
	}
	return ok
}

func TestQuickDecoderReadsWhateverMarshalWrites(t *testing.T) {
	require.True(t, agrees(t, filledMeasurement(t, lastCase)), "a key of Measurement is missing from quickMeasurement, or out of order")
	rapid.Check(t, func(t *rapid.T) {
		require.True(t, agrees(t, filledMeasurement(t, func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "case") })))
	})
}

func TestQuickDecoderAgreesOnDamagedBodies(t *testing.T) {
	body := filledMeasurement(t, lastCase)
	for i, was := range body {
		require.False(t, agrees(t, body[:i]), "cut at %d", i)
		for _, body[i] = range []byte{0x80, 0x90, 0xc0, 0xff} {
			agrees(t, body)
		}
		body[i] = was
	}
	require.False(t, agrees(t, append(body, 0)))
}

func FuzzQuickMeasurement(f *testing.F) {
	f.Add(filledMeasurement(f, lastCase))
	f.Add(filledMeasurement(f, func(n int) int { return n / 2 }))
	f.Add(filledMeasurement(f, func(int) int { return 0 }))
	f.Fuzz(func(t *testing.T, body []byte) { agrees(t, body) })
}

func BenchmarkDecodeMeasurement(b *testing.B) {
	body := filledMeasurement(b, lastCase)
	for name, decode := range map[string]func([]byte) (Event, error){"quick": fromMsgpack, "general": fromAnyMsgpack} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := decode(body); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
