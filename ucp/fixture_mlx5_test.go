//go:build rdma && mlx5

package ucp

import "github.com/gocx-project/gocx/uct/ib/rcmlx5"

// Files are initialized in the order of their names, so this precedes the list's use.
func init() { adapterComponents = append(adapterComponents, rcmlx5.Mixed{}) }
