package sheet

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// thousandsSeparators are the characters that may stand between groups of three digits.
const thousandsSeparators = ".,' "

// exponent matches the end of a number such as 1.5E+03.
var exponent = regexp.MustCompile(`^[Ee][+-]?\d{1,3}`)

// SplitNumber splits a cell into its number and its unit, which it returns in lower case.
func SplitNumber(cell string) (digits, unit string) {
	end := strings.IndexFunc(cell, func(r rune) bool { return !strings.ContainsRune("0123456789.,+-' ", r) })
	if end < 0 {
		return cell, ""
	}
	if end > 0 && (cell[end] == 'e' || cell[end] == 'E') {
		end += len(exponent.FindString(cell[end:]))
	}
	return strings.TrimSpace(cell[:end]), strings.ToLower(strings.TrimSpace(cell[end:]))
}

// ParseDecimal reads digits with a decimal mark and thousands separators.
// decimal is the log's mark, or 0 where nothing has shown it.
func ParseDecimal(digits string, decimal byte) (float64, error) {
	if shown := DecimalShown(digits); shown != 0 {
		decimal = shown
	} else if decimal == 0 && strings.ContainsAny(digits, ".,") {
		return 0, Ambiguous("%s may hold a decimal mark or a thousands separator: "+
			"say which with --decimal point or --decimal comma", Quote(digits))
	}

	whole, fraction, hasFraction := strings.Cut(digits, string(rune(decimal)))
	plain, wellGrouped := ungroup(whole)
	if hasFraction {
		plain += "." + fraction
	}

	value, err := strconv.ParseFloat(plain, 64)
	if err != nil || !wellGrouped {
		return 0, fmt.Errorf("%s is not a number", Quote(digits))
	}
	return value, nil
}

// ungroup removes thousands separators, which must stand before groups of three.
func ungroup(whole string) (string, bool) {
	if !strings.ContainsAny(whole, thousandsSeparators) {
		return whole, true
	}

	groups := strings.FieldsFunc(whole, func(r rune) bool { return strings.ContainsRune(thousandsSeparators, r) })
	for i, group := range groups {
		if i > 0 && len(group) != 3 {
			return "", false
		}
	}
	return strings.Join(groups, ""), true
}

// DecimalShown returns the decimal mark that a number proves, or 0 if it proves none, as 1.234 does not.
func DecimalShown(digits string) byte {
	first := strings.IndexAny(digits, ".,")
	last := strings.LastIndexAny(digits, ".,")
	if last < 0 {
		return 0
	}
	mark := digits[last]

	// Of several marks, the last is the decimal one, unless it repeats the first: then they separate thousands.
	if first != last {
		if digits[first] == mark {
			return otherMark(mark)
		}
		return mark
	}

	// A single mark may separate thousands only between one to three digits, with no leading 0, and exactly three.
	digitsAfter := len(digits) - last - 1
	if first >= 1 && first <= 3 && digits[0] != '0' && digitsAfter == 3 && !strings.ContainsAny(digits, "Ee") {
		return 0
	}
	return mark
}

func otherMark(mark byte) byte {
	if mark == '.' {
		return ','
	}
	return '.'
}
