package moves

import (
	"slices"
	"strconv"
	"strings"
)

// slots holds values by id, each under a numbered key that a later value reuses.
type slots[T any] struct {
	prefix string         // of the keys
	values []*T           // nil where free
	slotOf map[string]int // by id
}

func newSlots[T any](prefix string) slots[T] {
	return slots[T]{prefix: prefix, slotOf: map[string]int{}}
}

// restore takes in a stored value, in the order of writing. It skips one whose key names none of these slots.
func (s *slots[T]) restore(key, id string, value *T) {
	slot, err := strconv.Atoi(strings.TrimPrefix(key, s.prefix))
	if err != nil || slot < 0 || slot >= MaxRecords {
		return
	}

	s.drop(id) // It was dropped before, and has been stored again in another slot.
	s.place(slot, id, value)
}

// find returns the slot that an id has or would get, and its key.
func (s *slots[T]) find(id string) (slot int, key string) {
	slot, known := s.slotOf[id]
	if !known {
		slot = slices.Index(s.values, nil)
	}
	if slot < 0 {
		slot = len(s.values)
	}
	return slot, s.prefix + strconv.Itoa(slot)
}

func (s *slots[T]) place(slot int, id string, value *T) {
	for len(s.values) <= slot {
		s.values = append(s.values, nil)
	}

	s.values[slot] = value
	s.slotOf[id] = slot
}

// get returns a copy of a value.
func (s *slots[T]) get(id string) (value T, found bool) {
	slot, found := s.slotOf[id]
	if found {
		value = *s.values[slot]
	}
	return value, found
}

func (s *slots[T]) all(yield func(*T) bool) {
	for _, value := range s.values {
		if value != nil && !yield(value) {
			return
		}
	}
}

func (s *slots[T]) drop(id string) {
	if slot, ok := s.slotOf[id]; ok {
		s.values[slot] = nil
		delete(s.slotOf, id)
	}
}
