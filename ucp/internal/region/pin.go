package region

// A Pinner pins pages, as a uct.Accelerator does.
type Pinner interface {
	Pin(pages []byte, device int) (unpin func() error, err error)
}

// A Pin is host memory that another goroutine pins. A driver may make that wait for
// the application's running kernels, so a worker polls it and never waits for it.
type Pin struct {
	done  chan struct{} // publishes the other fields
	unpin func() error
	err   error
}

// StartPin returns at once. The pages must stay mapped until Release has succeeded.
func StartPin(pinner Pinner, pages []byte, device int) *Pin {
	p := &Pin{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.unpin, p.err = pinner.Pin(pages, device)
	}()
	return p
}

// Poll reports whether the driver has returned, and with which error.
func (p *Pin) Poll() (finished bool, err error) {
	select {
	case <-p.done:
		return true, p.err
	default:
		return false, nil
	}
}

// Release waits for the driver, and unpins the pages if it has pinned them. It is for [Manager.ReleaseInBackground].
func (p *Pin) Release() error {
	<-p.done
	if p.err != nil {
		return nil
	}
	return p.unpin()
}
