package tasks

// Isolate is Protect on a goroutine of its own, so that the caller also survives runtime.Goexit.
func Isolate(fn func() error) error {
	result := make(chan error, 1)
	go Finally(fn, func(err error) { result <- err })
	return <-result
}
