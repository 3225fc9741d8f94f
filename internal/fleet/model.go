package fleet

import (
	"slices"
	"strings"
	"unicode"
)

// ModelWords splits a GPU's name, or what a user asks of it, into its runs of letters and digits, in lower case.
func ModelWords(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// MayBeModel reports whether the GPU's name has each of a model's words. Words are whole, so "a10" is no A100.
// Every GPU is of the empty model, and one that is too unwell to give its name may be of any.
func (g *GPU) MayBeModel(model string) bool {
	if model == "" {
		return true
	}
	if g.Name == nil {
		return !g.Healthy()
	}

	words := ModelWords(*g.Name)
	for _, wanted := range ModelWords(model) {
		if !slices.Contains(words, wanted) {
			return false
		}
	}
	return true
}
