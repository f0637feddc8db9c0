package ucpnet_test

import (
	"context"
	"errors"
	"log"
	"testing"

	"github.com/gocx-project/gocx/ucp/ucpnet"
	"github.com/gocx-project/gocx/ucs/leaktest"
)

func TestMain(m *testing.M) {
	if err := startSharedWorker(); err != nil {
		log.Fatal(err)
	}
	leaktest.Main(m)
}

// The package's own worker lasts as long as the process, and so is no leak.
func startSharedWorker() error {
	l, err := ucpnet.Listen(anyPort)
	if err != nil {
		return err
	}
	conn, err := ucpnet.Dial(context.Background(), l.Addr().String())
	if err != nil {
		return err
	}
	return errors.Join(l.Close(), conn.Close())
}
