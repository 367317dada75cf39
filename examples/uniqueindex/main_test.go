package main

func Example() {
	main()
	// Output:
	// cold: user 1, queries: 1
	// warm: user 1, queries: 0
	// given up: nobody, queries: 1
	// taken over: user 2, queries: 1
}
