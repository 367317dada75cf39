package main

func Example() {
	main()
	// Output:
	// 100 done, 0 missing, 0 failed
	// 200 done, 0 missing, 0 failed
	// 300 done, 0 missing, 0 failed
	// queries by the job: 4
	// user42@example.com, queries: 0
}
