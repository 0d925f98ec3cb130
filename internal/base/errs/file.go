package errs

// A FileError says which file an error is about, so that a binding can give the path apart from the text.
type FileError struct {
	Path string
	error
}

// InFile marks an error, and adds nothing to its text.
func InFile(path string, err error) error { return &FileError{path, err} }

func (e *FileError) Unwrap() error { return e.error }
