package errs

// A FieldError lays an error at the door of a field of the agent's Config, so that a command can name whatever set it.
type FieldError struct {
	Field string
	error
}

// InField marks an error, and adds nothing to its text.
func InField(field string, err error) error { return &FieldError{field, err} }

func (e *FieldError) Unwrap() error { return e.error }
