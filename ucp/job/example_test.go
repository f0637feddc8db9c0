package job_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/job"
)

// Each rank greets the next. Without a launcher, that is itself.
func Example() {
	ctx := context.Background()
	j, err := job.Join(ctx, job.Config{})
	if err != nil {
		log.Fatal(err)
	}
	next, err := j.Endpoint(ctx, (j.Rank()+1)%j.Size())
	if err != nil {
		log.Fatal(err)
	}
	if err := next.Send(ctx, 1, []byte("hello")); err != nil {
		log.Fatal(err)
	}
	text, info, err := j.Worker().RecvNew(ctx, nil, ucp.Match{Tag: 1}, 64)
	if err != nil {
		log.Fatal(err)
	}
	from, _ := j.RankOf(info.Endpoint)
	fmt.Printf("rank %d of %d: %s from rank %d\n", j.Rank(), j.Size(), text, from)
	if err := j.Finish(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: rank 0 of 1: hello from rank 0
}
