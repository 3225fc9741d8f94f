package readings

// Values holds what a source has read from one device, by the readings' keys. A reading that is missing is unknown.
// The zero value is empty and ready. Copies share their entries, as copies of any map do.
type Values map[string]float64

// Set records a reading. A value that is nil or outside the reading's range makes the reading unknown.
// A percentage is rounded to 0.01.
func (v *Values) Set(r *Reading, value *float64) {
	if value == nil || !r.Allows(*value) {
		delete(*v, r.Key)
		return
	}
	if *v == nil {
		*v = Values{}
	}

	(*v)[r.Key] = *value
	if r.Unit == Percent {
		(*v)[r.Key] = Hundredths(*value)
	}
}

// Get returns a reading, or nil if it is unknown.
func (v Values) Get(r *Reading) *float64 {
	value, known := v[r.Key]
	if !known {
		return nil
	}
	return &value
}
