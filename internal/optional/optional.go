// Package optional converts between a pointer that is nil for "unknown", as events hold it, and a value that is zero for it.
package optional

// OrZero returns what the pointer holds, or the zero value if it is nil.
func OrZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// UnlessZero returns a pointer to the value, or nil if it is the zero value.
func UnlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return new(value)
}
