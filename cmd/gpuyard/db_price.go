package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/services/recorder"
)

const (
	maxModelBytes = 256
	maxPrice      = 1e9
)

func newPriceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "price [MODEL PRICE]",
		Short: "Set or list the price of a GPU-hour on each model",
		Long: `Set what a GPU-hour costs, in your own currency, and show the price that each model in the fleet then has.
MODEL is some words of a model's name, or * for any. The price with the most words that all match applies, to all history.
A PRICE of none removes it. With no arguments, list the prices that are set.`,
		Example: "  gpuyard db price H100 2.49\n  gpuyard db price 'A100 80GB' 1.60\n  gpuyard db price '*' 0.50",
		Args:    cobra.MaximumNArgs(2),
	}
	database := bindDatabase(cmd)
	output := bindOutput(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		price, err := parsePrice(args)
		if err != nil {
			return usagef("%w", err)
		}

		db, err := database.open(cmd.Context(), time.Minute)
		if err != nil {
			return err
		}
		defer db.Close()

		list := db.Prices
		if len(args) > 0 {
			if err := recorder.SetPrice(cmd.Context(), database.url, strings.TrimSpace(args[0]), price); err != nil {
				return err
			}
			list = db.ModelPrices
		}

		table, err := list(cmd.Context())
		if err != nil {
			return err
		}
		return output.print(table)
	}
	return cmd
}

// parsePrice checks the arguments, and returns the price. It is nil for none, and if there are no arguments.
func parsePrice(args []string) (*float64, error) {
	switch {
	case len(args) == 0:
		return nil, nil
	case len(args) == 1:
		return nil, errors.New("give a price after the model, or none to remove it")
	case !isModel(args[0]):
		return nil, fmt.Errorf("%.40q is no model: give words of its name, such as H100, or *", args[0])
	case args[1] == "none":
		return nil, nil
	}

	price, err := strconv.ParseFloat(strings.Trim(args[1], "$€£¥ "), 64)
	inRange := price >= 0 && price <= maxPrice // false for NaN too
	if err != nil || !inRange {
		return nil, fmt.Errorf("%.40q is no price: give a number with a decimal point, such as 2.49", args[1])
	}
	return &price, nil
}

// isModel reports whether text is * or holds a word that a model's name could match.
func isModel(text string) bool {
	hasWord := strings.ContainsFunc(text, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) })
	return len(text) <= maxModelBytes && (text == "*" || hasWord)
}
