package planner

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/units"
)

func parseFloat(text string) (float64, error) {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a number: write one like 0.5", text)
	}
	return value, nil
}

// parseShare reads 0.8 or 80%.
func parseShare(text string) (float64, error) {
	number, isPercent := strings.CutSuffix(text, "%")
	value, err := parseFloat(strings.TrimSpace(number))
	if isPercent {
		value /= 100
	}
	return value, err
}

// parseSeconds reads 90 or 1m30s.
func parseSeconds(text string) (float64, error) {
	if value, err := strconv.ParseFloat(text, 64); err == nil {
		return value, nil
	}
	span, err := units.ParseSpan(text)
	return span.Seconds(), err
}

// parseInt reads a whole number that fits 32 bits. It may be written as 4.0 or 1e3.
func parseInt(text string) (int, error) {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || value != float64(int32(value)) {
		return 0, fmt.Errorf("%.40q is not a whole number of a usable size", text)
	}
	return int(value), nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is neither true nor false", text)
}
