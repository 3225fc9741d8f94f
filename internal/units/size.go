// Package units reads and writes sizes, spans and times in the forms that people use. Its types are the values of
// command-line flags. The public libraries import it, so it depends on the standard library alone.
package units

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// maxSizeLength bounds the text of a size, since its number is parsed with unlimited precision.
const maxSizeLength = 40

// sizePattern captures the number, the unit's prefix, the "i" of a binary unit, and the "b" after a prefix.
var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgtp])(i?)(b?)|b|bytes?)?$`)

// ParseSize reads 20GiB, 20G, 20Gi, 512 MiB, 1.5GB or a count of bytes, in any letter case.
// GB is 10^9 bytes. GiB, Gi and a bare G are 2^30, as in Slurm and Docker. A fraction of a byte is rounded up.
func ParseSize(text string) (int64, error) {
	normalized := strings.ToLower(strings.Join(strings.Fields(text), " "))
	if strings.HasPrefix(normalized, "-") {
		return 0, fmt.Errorf("the size %q is negative", text)
	}
	match := sizePattern.FindStringSubmatch(normalized)
	if match == nil || len(normalized) > maxSizeLength {
		return 0, fmt.Errorf("%.40q is no size: write it like 20GiB, 1.5G or 512 MiB", text)
	}

	size, _ := new(big.Rat).SetString(match[1]) // The pattern admits only decimals.
	prefix := match[2]
	isDecimalUnit := match[3] == "" && match[4] == "b"
	if prefix != "" {
		base := int64(1024)
		if isDecimalUnit {
			base = 1000
		}
		power := strings.Index("kmgtp", prefix) + 1
		for range power {
			size.Mul(size, big.NewRat(base, 1))
		}
	} else if !size.IsInt() {
		return 0, fmt.Errorf("the size %q is a fractional number of bytes: add a unit, such as GiB", text)
	}

	bytes := new(big.Int).Quo(size.Num(), size.Denom())
	if !size.IsInt() {
		bytes.Add(bytes, big.NewInt(1))
	}
	if !bytes.IsInt64() {
		return 0, fmt.Errorf("the size %q is over the limit of 8 EiB", text)
	}
	return bytes.Int64(), nil
}

// FormatSize writes bytes in a binary unit, to one decimal: 512 MiB, 79.6 GiB, 140.4 GiB.
func FormatSize(bytes int64) string {
	value, unit := scaleSize(float64(bytes))
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + unit
}

// FormatShortSize writes bytes as the console and top show them. Like their other numbers, it has no decimal from 100
// up, has a comma in the thousands, and rounds a half away from zero: 79.6 GiB, 140 GiB, 1,004 MiB.
func FormatShortSize(bytes float64) string {
	value, unit := scaleSize(bytes)
	value = math.Round(value*10)/10 + 0 // Adding zero drops the sign of -0.
	if math.Abs(value) >= 100 {
		value = math.Round(value)
	}

	digits := strconv.FormatFloat(value, 'f', -1, 64)
	if math.Abs(value) >= 1000 {
		thousands := len(digits) - 3
		digits = digits[:thousands] + "," + digits[thousands:]
	}
	return digits + " " + unit
}

// scaleSize converts bytes to the smallest binary unit in which they print as less than 1024.0.
func scaleSize(bytes float64) (value float64, unit string) {
	const printsAs1024 = 1023.95

	value = bytes
	unit = "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"} {
		if math.Abs(value) < printsAs1024 {
			break
		}
		value /= 1024
		unit = next
	}
	return value, unit
}

// Size is a flag that holds bytes.
type Size int64

// Set reads the flag.
func (s *Size) Set(text string) error {
	bytes, err := ParseSize(text)
	*s = Size(bytes)
	return err
}

// String writes the flag's value as a user would type it.
func (s *Size) String() string {
	if *s == 0 {
		return "0"
	}
	return strings.ReplaceAll(FormatSize(int64(*s)), " ", "")
}

// Type names the flag's value in help.
func (*Size) Type() string { return "size" }
