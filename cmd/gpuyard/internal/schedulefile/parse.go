package schedulefile

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/internal/yamlfile"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

// parse reads the keys of a schedule. With complete, the file must be a whole projection and not only its inputs.
func parse(file *yamlfile.File, complete bool) (schedule.Record, error) {
	var record schedule.Record
	if file.Root.IsNull() {
		return record, file.Wrap(errors.New("the file is empty: it needs producer_occurrences"))
	}

	readOccurrences := func(list yamlfile.Value) (err error) {
		record.ProducerOccurrences, err = parseOccurrences(file, list, complete)
		return err
	}
	file.Object(file.Root, "", []yamlfile.Field{
		{Key: "schema", Required: complete, Read: textInto(&record.Schema)},
		{Key: "attempt_id", Read: nullable(&record.AttemptID, textInto)},
		{Key: "device_ordinal", Read: nullable(&record.DeviceOrdinal, indexInto)},
		{Key: "grant_id", Read: nullable(&record.GrantID, textInto)},
		{Key: "grant_bytes", Read: nullable(&record.GrantBytes, sizeInto)},
		{Key: "attempt_wide_fixed_bytes", Required: complete, Read: sizeInto(&record.AttemptWideFixedBytes)},
		{Key: "producer_occurrences", Required: true, Read: readOccurrences},
		{Key: "consumer_scope_fingerprint", Required: complete, Read: textInto(&record.ConsumerScopeFingerprint)},
		{Key: "consumer_additional_peak_bytes", Required: complete, Read: sizeInto(&record.ConsumerAdditionalPeakBytes)},
		{Key: "consumer_stage_peak_bytes", Required: complete, Read: sizeInto(&record.ConsumerStagePeakBytes)},
		{Key: "complete_peak_bytes", Required: complete, Read: sizeInto(&record.CompletePeakBytes)},
		{Key: "fingerprint", Required: complete, Read: textInto(&record.Fingerprint)},
	})
	return record, file.Err()
}

// parseOccurrences reads the list of producers. Mistakes within an item are recorded in the file.
func parseOccurrences(file *yamlfile.File, list yamlfile.Value, complete bool) ([]schedule.Occurrence, error) {
	items, err := list.Items()
	if err != nil {
		return nil, err
	}

	occurrences := make([]schedule.Occurrence, len(items))
	for i, item := range items {
		occurrence := &occurrences[i]
		file.Object(item, fmt.Sprintf("producer_occurrences[%d]", i), []yamlfile.Field{
			{Key: "occurrence_id", Required: true, Read: textInto(&occurrence.OccurrenceID)},
			{Key: "execution_scope_fingerprint", Required: complete, Read: textInto(&occurrence.ExecutionScopeFingerprint)},
			{Key: "isolated_peak_bytes", Required: true, Read: sizeInto(&occurrence.IsolatedPeakBytes)},
			{Key: "retained_output_bytes", Required: complete, Read: sizeInto(&occurrence.RetainedOutputBytes)},
			{Key: "stage_peak_bytes", Required: complete, Read: sizeInto(&occurrence.StagePeakBytes)},
		})
	}
	return occurrences, nil
}

// valueReader stores the value of one key.
type valueReader = func(yamlfile.Value) error

func textInto(into *string) valueReader {
	return func(value yamlfile.Value) (err error) {
		*into, err = value.Text()
		return err
	}
}

func indexInto(into *int64) valueReader {
	return func(value yamlfile.Value) error {
		text, err := value.Text()
		if err != nil {
			return err
		}

		*into, err = strconv.ParseInt(text, 10, 64)
		if err != nil {
			return fmt.Errorf("%.40q is no whole number", text)
		}
		return nil
	}
}

func sizeInto(into *int64) valueReader {
	return func(value yamlfile.Value) error {
		text, err := value.Text()
		if err != nil {
			return err
		}
		*into, err = parseSize(text)
		return err
	}
}

// nullable reads a key that may be null, which leaves its pointer nil.
func nullable[T any](into **T, readerOf func(*T) valueReader) valueReader {
	return func(value yamlfile.Value) error {
		if value.IsNull() {
			return nil
		}
		*into = new(T)
		return readerOf(*into)(value)
	}
}

var (
	withExponent    = regexp.MustCompile(`^\d{1,20}(\.\d{1,20})?[eE][+-]?\d{1,2}$`)
	withUnderscores = regexp.MustCompile(`^\d+(_\d+)+$`)
)

// parseSize reads a size such as 20GiB, and also the forms of a number that JSON and YAML add: 2e9 and 2_000_000.
func parseSize(text string) (int64, error) {
	switch {
	case withUnderscores.MatchString(text):
		text = strings.ReplaceAll(text, "_", "")

	case withExponent.MatchString(text):
		number, _ := new(big.Rat).SetString(text) // The pattern admits only numbers.
		if !number.IsInt() {
			return 0, fmt.Errorf("the size %q is a fractional number of bytes", text)
		}
		text = number.Num().String()
	}
	return units.ParseSize(text)
}
